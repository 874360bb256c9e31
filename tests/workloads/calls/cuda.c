/* Calls the CUDA driver from several threads; with `fork`, in a child as well. */

#include <cuda.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

#include "tally.h"

enum { THREADS = 4, ROUNDS = 1000 };

extern __typeof__(cuLaunchKernel) cuLaunchKernel_ptsz;

static struct tally inits = {"cuInit"}, launches = {"cuLaunchKernel"};

FRAME static void initialize(void) { TALLY(inits, cuInit(0)); }

FRAME static void launch(void) {
    TALLY(launches, cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

FRAME static void launch_on_own_stream(void) {
    TALLY(launches, cuLaunchKernel_ptsz(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

FRAME static void *worker(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        launch();
        launch();
        launch_on_own_stream();
    }
    return NULL;
}

static void work(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    int status = 0;
    pid_t child = argc > 1 && strcmp(argv[1], "fork") == 0 ? fork() : 0;
    initialize();
    if (child == 0)
        gate(initialize);
    work();
    if (child != 0)
        waitpid(child, &status, 0);
    result(&inits);
    result(&launches);
    return status != 0;
}
