/* Stops at a breakpoint under the callers that its argument names, and writes the registers, the
 * stack and the mappings of that instant to files in the current folder. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
/* Keeps the call before it from becoming a jump. */
#define AFTER() __asm__ volatile("nop")

extern void *__libc_stack_end;

static void save(int number, siginfo_t *info, void *context) {
    static char bytes[1 << 16];
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    /* As the kernel's pt_regs, then the thread pointer, the main stack's top, and flags. */
    uint64_t words[24] = {r[REG_R15], r[REG_R14], r[REG_R13], r[REG_R12], r[REG_RBP], r[REG_RBX],
                          r[REG_R11], r[REG_R10], r[REG_R9],  r[REG_R8],  r[REG_RAX], r[REG_RCX],
                          r[REG_RDX], r[REG_RSI], r[REG_RDI], -1,         r[REG_RIP], 0x33,
                          0,          r[REG_RSP], 0,          pthread_self(),
                          (uint64_t)__libc_stack_end};
    write(creat("context", 0600), words, sizeof words);
    int stack = creat("stack", 0600);
    char *page = (char *)(r[REG_RSP] & -4096);
    for (int count = 0; count < 64 && write(stack, page, 4096) == 4096; count++) page += 4096;
    int maps = open("/proc/self/maps", O_RDONLY), copy = creat("maps", 0600);
    for (ssize_t length; (length = read(maps, bytes, sizeof bytes)) > 0;) write(copy, bytes, length);
    _exit(0);
}

KEEP void stop(void) { __asm__ volatile("int3; nop"); }

/* Its frame is found through a pointer that is saved in it. */
KEEP void realigned(int length) {
    _Alignas(64) volatile char fixed[64];
    volatile char varying[length];
    fixed[0] = varying[0] = 0;
    stop();
    AFTER();
}

KEEP void handler(int number) { stop(); AFTER(); }
KEEP void interrupted(void) { raise(SIGUSR1); AFTER(); }
KEEP void *in_thread(void *unused) { stop(); return unused; }

/* Both have no unwind data, leave their frames as they find them, and use the frame pointer for
 * data. The second leaves by a computed jump, so reading its code does not tell its caller. */
void readable_assembly(void), opaque_assembly(void);
__asm__(".macro assembly name, leave\n"
        ".text; .globl \\name; .type \\name, @function\n"
        "\\name: push %rbp; push %rbx; sub $520, %rsp; xor %ebp, %ebp\n"
        "1: int3; inc %rbp; cmp $9, %rbp; jb 1b\n"
        "lea 2f(%rip), %rax; \\leave\n"
        "2: add $520, %rsp; pop %rbx; pop %rbp; ret\n"
        ".size \\name, . - \\name\n"
        ".endm\n"
        "assembly readable_assembly, nop\n"
        "assembly opaque_assembly, \"jmp *%rax\"\n");

/* Leave return addresses behind from which the unwind data lead to the root. */
KEEP void dead_leaf(void) { AFTER(); }
void (*volatile dead_leaf_pointer)(void) = dead_leaf;
KEEP void dead_caller(void) {
    volatile char room[100];
    room[0] = 0;
    dead_leaf_pointer();
    AFTER();
}

void (*volatile readable_pointer)(void) = readable_assembly;
KEEP void calls_readable(void) { dead_caller(); readable_pointer(); AFTER(); }
/* An array of varying length makes its frame depend on the frame pointer. */
KEEP void calls_opaque(int length) {
    volatile char varying[length];
    varying[0] = 0;
    dead_caller();
    opaque_assembly();
    AFTER();
}

int main(int count, char **arguments) {
    pthread_t thread;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = save, .sa_flags = SA_SIGINFO}, NULL);
    signal(SIGUSR1, handler);
    if (!strcmp(arguments[1], "realigned")) realigned(count);
    if (!strcmp(arguments[1], "signal")) interrupted();
    if (!strcmp(arguments[1], "readable")) calls_readable();
    if (!strcmp(arguments[1], "opaque")) calls_opaque(count);
    if (!strcmp(arguments[1], "thread") && !pthread_create(&thread, NULL, in_thread, NULL))
        pthread_join(thread, NULL);
    return 1;
}
