/* Writes all that a process inherits to the file that its first argument names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *out;

static void copy_lines(const char *path, const char *prefix) {
    char line[512];
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, prefix, strlen(prefix)))
            fputs(line, out);
    fclose(file);
}

int main(int argc, char **argv) {
    static const char *const fields[] = {"Name",   "Umask",  "TracerPid", "Uid",    "Gid",
                                         "Groups", "SigPnd", "ShdPnd",    "SigBlk", "SigIgn",
                                         "CapEff", "NoNew",  "Cpus_allowed"};
    char *text, path[64], target[4096];
    size_t size;
    out = open_memstream(&text, &size);

    for (int fd = 0; fd < 1024; fd++) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        int length = readlink(path, target, sizeof target);
        if (length > 0)
            fprintf(out, "fd %d %.*s flags %o offset %ld\n", fd, length, target,
                    fcntl(fd, F_GETFL), (long)lseek(fd, 0, SEEK_CUR));
    }
    for (int i = 0; i < argc; i++)
        fprintf(out, "argument %s\n", argv[i]);
    for (char **variable = environ; *variable; variable++)
        fprintf(out, "variable %s\n", *variable);
    fprintf(out, "folder %s\n", getcwd(target, sizeof target));
    fprintf(out, "group %d session %d\n", getpgrp(), getsid(0));
    fprintf(out, "dumpable %d\n", prctl(PR_GET_DUMPABLE));
    fprintf(out, "children %d\n", !(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD));
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        copy_lines("/proc/self/status", fields[i]);
    copy_lines("/proc/self/limits", "Max");
    fclose(out);

    FILE *file = fopen(argv[1], "w");
    return !file || fputs(text, file) < 0 || fclose(file);
}
