/* What the C and C++ workloads share: a clock, work that takes CPU time, and the test's gate. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps its own name and its own frame. */
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define INLINE static inline __attribute__((always_inline))

INLINE double seconds_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

INLINE double cpu_seconds(void) { return seconds_of(CLOCK_THREAD_CPUTIME_ID); }

/* Uses this much CPU time in the calling function, and gives how much it really was. */
INLINE double spin(double seconds) {
    double start = cpu_seconds();
    while (cpu_seconds() - start < seconds)
        for (volatile int i = 0; i < 200000; i++) {} // mark: spin
    return cpu_seconds() - start;
}

/* Waits until the test opens its gate, if it has set one. */
INLINE void gate(void) {
    const char *folder = getenv("JOB_GATE");
    char path[4096];
    if (!folder)
        return;
    snprintf(path, sizeof path, "%s/%d", folder, (int)getpid());
    close(open(path, O_CREAT | O_WRONLY, 0644));
    snprintf(path, sizeof path, "%s/open", folder);
    while (access(path, F_OK) != 0)
        usleep(10000);
}

/* Prints the CPU time that `function` took. */
INLINE void result(const char *function, double cpu) {
    dprintf(1, "result {\"pid\": %d, \"cpu\": {\"%s\": %f}}\n", (int)getpid(), function, cpu);
}
