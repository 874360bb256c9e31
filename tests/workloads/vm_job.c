/* The native job of the virtual machine: it launches kernels, works, and sleeps in a child. */
#include <sys/wait.h>

#include "job.h"

int cuInit(unsigned flags);
int cuLaunchKernel(void *function);

FRAME static void launch(int count) {
    while (count--)
        cuLaunchKernel(NULL);
}

FRAME static void work(void) { spin(1.0); }

FRAME static void rest(void) { sleep(2); }

FRAME int main(int argc, char **argv) {
    gate();
    cuInit(0);
    launch(atoi(argv[1]));
    if (fork() == 0) {
        rest();
        _exit(3);
    }
    work();
    wait(NULL);
    return 0;
}
