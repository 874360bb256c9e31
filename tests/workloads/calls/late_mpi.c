/* `late_mpi MPI PROGRAM`: loads MPI, waits for its probes, then runs the shared object PROGRAM. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Whether the function's first bytes differ from those in its file, where its offset is its
 * distance from the library's base. */
static int has_breakpoint(void *library, const char *name) {
    char *code = dlsym(library, name), original[64];
    Dl_info info;
    dladdr(code, &info);
    int file = open(info.dli_fname, O_RDONLY);
    if (pread(file, original, sizeof original, code - (char *)info.dli_fbase) != sizeof original)
        _exit(1);
    close(file);
    return memcmp(code, original, sizeof original) != 0;
}

int main(int argc, char **argv) {
    void *mpi = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    while (!has_breakpoint(mpi, "PMPI_Init_thread") || !has_breakpoint(mpi, "PMPI_Send"))
        usleep(10000);
    int (*run)(int, char **) = dlsym(dlopen(argv[2], RTLD_NOW), "main");
    return run(argc - 2, argv + 2);
}
