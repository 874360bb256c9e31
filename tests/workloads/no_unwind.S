/* long NAME(void *stale): works for a while with no unwind data, and with rbp used as a counter.
 * It leaves its frame as it found it, and gives how many words of that hold `stale`. */
.macro kernel name
    .globl \name
    .type \name, @function
\name:
    push %rbp
    push %rbx
    sub $520, %rsp
    mov $1000000, %ebp
1:  imul %rbx, %rbx
    dec %rbp
    jnz 1b
    xor %eax, %eax
    mov $64, %ecx
2:  cmp %rdi, (%rsp, %rcx, 8)
    jne 3f
    inc %eax
3:  dec %ecx
    jns 2b
    add $520, %rsp
    pop %rbx
    pop %rbp
    ret
    .size \name, . - \name
.endm

    .text
    kernel left_kernel
    kernel right_kernel

    .section .note.GNU-stack, "", @progbits
