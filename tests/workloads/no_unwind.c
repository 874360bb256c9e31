/* Calls the kernels of no_unwind.S from known callers: no_unwind CALLER DECOY.
 *
 * Each is `direct` or `indirect`. A decoy has returned before the kernel starts, but has left a
 * return address in the kernel's frame, from which the unwind data lead to the root. */
#include <string.h>

#include "job.h"

typedef long kernel(void *stale);
kernel left_kernel, right_kernel;

static void *stale;

FRAME static void note_return_address(volatile char *filler) { stale = __builtin_return_address(0); }

FRAME static void direct_decoy(void) {
    volatile char filler[200];
    note_return_address(filler);
}

FRAME static void indirect_decoy(void) {
    volatile char filler[200];
    void (*volatile note)(volatile char *) = note_return_address;
    note(filler);
}

FRAME static long direct_left(void) { return left_kernel(stale); }
FRAME static long direct_right(void) { return right_kernel(stale); }

static kernel *volatile table[] = {left_kernel, right_kernel};
FRAME static long indirect_left(void) { return table[0](stale); }
FRAME static long indirect_right(void) { return table[1](stale); }

FRAME int main(int argc, char **argv) {
    int direct = strcmp(argv[1], "direct") == 0;
    void (*decoy)(void) = strcmp(argv[2], "direct") == 0 ? direct_decoy : indirect_decoy;
    long calls = 0, with_stale = 0;
    for (double start = cpu_seconds(); cpu_seconds() - start < 1.0; calls += 2) {
        decoy();
        with_stale += (direct ? direct_left() : indirect_left()) > 0;
        decoy();
        with_stale += (direct ? direct_right() : indirect_right()) > 0;
    }
    printf("result {\"calls\": %ld, \"with_stale\": %ld}\n", calls, with_stale);
    return 0;
}
