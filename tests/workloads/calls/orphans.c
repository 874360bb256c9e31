/* Goes on calling the CUDA driver after its main thread has ended. */

#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

static void *worker(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    cuInit(0);
    exit(0);
}

int main(void) {
    pthread_t thread;
    cuInit(0);
    pthread_create(&thread, NULL, worker, (void *)pthread_self());
    pthread_exit(NULL);
}
