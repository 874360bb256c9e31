/* Works where a stack is hard to follow: odd_stacks handler|altstack|vdso|realigned|deep. */
#include <alloca.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "job.h"

static volatile double handled;

FRAME static void handler(int signal) { handled = spin(0.6); }

FRAME static void interrupted(void) {
    struct itimerval soon = {.it_value.tv_usec = 50000};
    setitimer(ITIMER_VIRTUAL, &soon, NULL);
    while (!handled) {}
}

FRAME static void await_signal(int flags) {
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaltstack(&other, NULL);
    sigaction(SIGVTALRM, &action, NULL);
    interrupted();
    result("handler", handled);
}

FRAME static double read_clock(void) {
    double start = cpu_seconds();
    while (cpu_seconds() - start < 0.6)
        for (int i = 0; i < 10000; i++)
            seconds_of(CLOCK_MONOTONIC);
    return cpu_seconds() - start;
}

FRAME static double leaf(volatile char *one, volatile char *other) { return spin(0.6); }

/* The compiler describes such a frame with a DWARF expression. */
FRAME __attribute__((force_align_arg_pointer)) static double realigned(int size) {
    volatile char aligned[64] __attribute__((aligned(64)));
    return leaf(aligned, alloca(size));
}

FRAME static double descend(int depth) {
    volatile char filler[1024];
    filler[0] = 0;
    return depth ? descend(depth - 1) : leaf(filler, NULL);
}

FRAME int main(int argc, char **argv) {
    if (strcmp(argv[1], "handler") == 0)
        await_signal(0);
    else if (strcmp(argv[1], "altstack") == 0)
        await_signal(SA_ONSTACK);
    else if (strcmp(argv[1], "vdso") == 0)
        result("read_clock", read_clock());
    else if (strcmp(argv[1], "realigned") == 0)
        result("leaf", realigned(100 * argc));
    else
        result("leaf", descend(2000));
    return 0;
}
