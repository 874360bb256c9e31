/* Works while pages that a profiler needs are absent, as swapping and NUMA balancing leave them. */
#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "job.h"

static char *page_of(void *address) { return (char *)((uintptr_t)address & -4096); }

/* A shared page keeps its bytes when it is taken out of the page tables. */
static void share(char *page) {
    char *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, page, 4096);
    if (mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page) != page)
        abort();
}

FRAME static double work_without(char *code, char *stack) {
    double used = 0;
    share(code);
    share(stack);
    while (used < 1) {
        madvise(code, 4096, MADV_DONTNEED);
        madvise(stack, 4096, MADV_DONTNEED);
        used += spin(0.0005);
    }
    return used;
}

FRAME static double descend(int depth, char *code, char *stack) {
    volatile char room[200];
    room[0] = 0;
    if (depth == 75)
        stack = page_of((void *)room);
    return room[0] + (depth ? descend(depth - 1, code, stack) : work_without(code, stack));
}

double work(void *code) { return descend(100, page_of(code), NULL); }
