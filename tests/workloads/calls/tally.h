/* What the C workloads of probed calls share: their own count and clock, and the test's gate. */

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps a frame of its own, under its own name. */
#define FRAME __attribute__((noipa))

struct tally {
    const char *function;
    atomic_long count, nanoseconds;
};

static inline long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

#define TALLY(tally, call)                    \
    do {                                      \
        long start = now();                   \
        call;                                 \
        (tally).nanoseconds += now() - start; \
        (tally).count++;                      \
    } while (0)

/* Prints the tally, in one write so that processes do not mix theirs. */
static inline void result(struct tally *tally) {
    printf("result {\"pid\": %d, \"function\": \"%s\", \"count\": %ld, \"seconds\": %.9f}\n",
           getpid(), tally->function, tally->count, tally->nanoseconds / 1e9);
    fflush(stdout);
}

/* Waits until the test opens its gate, if it has set one, and calls `meanwhile` now and then. */
static inline void gate(void (*meanwhile)(void)) {
    const char *folder = getenv("JOB_GATE");
    if (!folder)
        return;
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    fclose(fopen(path, "w"));
    snprintf(path, sizeof path, "%s/open", folder);
    while (access(path, F_OK) != 0) {
        if (meanwhile)
            meanwhile();
        usleep(10000);
    }
}
