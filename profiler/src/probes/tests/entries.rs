//! The choice of entry sites.

use super::fixture::{check, check_body, check_skipping};

#[test]
fn the_first_emulated_instruction_is_taken() {
    check_body("entry 0; push %r15; push %rbx; pop %rbx; pop %r15; exit; ret");
    check_body("endbr64; entry 0; push %rbp; pop %rbp; exit; ret");
    check_body("cmpl $1, (%rdi); entry 0; je 1f; exit; ret; 1: exit; ret");
    check_body("test %edi, %edi; entry 0; {disp32} jne 1f; 1: exit; ret");
    check_body("mov %edi, %eax; entry 0; jmp 1f; 1: exit; ret");
    check_body("nopl (%rax); xchg %ax, %ax; entry 0; nop; exit; ret");
}

#[test]
fn the_stack_pointer_is_followed_to_the_site() {
    check_body("sub $24, %rsp; entry 24; nop; add $24, %rsp; exit; ret");
    check_body("add $-128, %rsp; lea -8(%rsp), %rsp; entry 136; nop; add $136, %rsp; exit; ret");
    check_body("pushq 8(%rsp); push $1; entry 16; push %rax; add $24, %rsp; exit; ret");
}

#[test]
fn no_site_lies_after_an_unknown_move_of_the_stack_pointer() {
    check_body("entry 0; mov %rsp, %rax; and $-32, %rsp; nop; mov %rax, %rsp; exit; ret");
    check_body("entry 0; sub %rdi, %rsp; nop; add %rdi, %rsp; exit; ret");
    check_body("entry 0; pop %rax; push %rax; exit; ret");
}

#[test]
fn no_site_lies_after_a_change_of_an_argument() {
    for change in ["xor %esi, %esi", "mov $1, %r9b", "cltd", "movq $0, 8(%rsp)"] {
        check_body(&format!("entry 0; endbr64; {change}; nop; exit; ret"));
    }
    check_body("mov %rdi, %r10; mov %rsi, -8(%rsp); entry 0; nop; exit; ret");
}

#[test]
fn a_site_lies_after_a_change_of_a_saved_register_only_with_unwind_data() {
    let (save, restore) = ("mov %rbx, -8(%rsp); mov %rdi, %rbx", "mov -8(%rsp), %rbx");
    check(&format!(
        "function cuInit; {save}; entry 0; nop; {restore}; exit; ret; end cuInit
         bare PMPI_Send; entry 0; {save}; nop; {restore}; exit; ret; endbare PMPI_Send"
    ));
}

#[test]
fn a_call_is_no_site_and_ends_the_search() {
    check_body("entry 0; sub $8, %rsp; call other@PLT; nop; add $8, %rsp; exit; ret");
    check_skipping(
        "function cuInit; call other@PLT; push %rax; pop %rax; ret; end cuInit",
        &[("cuInit", "none of its first instructions")],
    );
}

#[test]
fn no_site_lies_in_a_loop() {
    check_body("entry 0; mov %edi, %eax; 1: dec %eax; jne 1b; exit; ret");
    check_body("entry 0; endbr64; 1: push %rbx; pop %rbx; dec %edi; jne 1b; exit; ret");
    // The way back is hidden behind a computed jump.
    check_body("entry 0; endbr64; 1: nop; jmp *%rsi; jmp 1b");
}

#[test]
fn a_function_that_loops_to_its_start_is_skipped() {
    for back in ["1b", "cuInit@PLT"] {
        check_skipping(
            &format!("function cuInit; 1: dec %edi; jne {back}; ret; end cuInit"),
            &[("cuInit", "jumps back")],
        );
    }
}

#[test]
fn what_the_kernel_refuses_is_no_site() {
    let refused = [
        "vzeroupper",
        "vmovups (%rdi), %zmm0",
        "lock incl (%rdi)",
        "cs nopw (%rax,%rax)",
        "mov %eax, %ss",
        "inb $1",
    ];
    for first in refused {
        check_body(&format!("{first}; entry 0; xor %eax, %eax; exit; ret"));
    }
    for only in ["notrack jmp *%rdi", "ds je 1f; 1: ret", "int3", "hlt"] {
        check_skipping(
            &format!("function cuInit; {only}; end cuInit"),
            &[("cuInit", "none of its first instructions")],
        );
    }
}

#[test]
fn an_entry_that_is_also_an_exit_is_an_entry() {
    check_body("entry 0; ret");
}

#[test]
fn a_function_that_opens_its_api_has_no_exits() {
    check("function PMPI_Init; entry 0; push %rbx; pop %rbx; ret; end PMPI_Init");
}

#[test]
fn only_plain_functions_are_probed() {
    check_skipping(
        ".globl cuInit; .type cuInit, @gnu_indirect_function; cuInit: nop; ret; endbare cuInit
         bare PMPI_Send; push %rbx; pop %rbx; ret
         .globl PMPI_Recv; .type PMPI_Recv, @object; PMPI_Recv: nop; ret; endbare PMPI_Recv
         .data; bare PMPI_Barrier; nop; ret; endbare PMPI_Barrier",
        &[
            ("cuInit", "at run time"),
            ("MPI_Send", "code and size"),
            ("MPI_Recv", "code and size"),
            ("MPI_Barrier", "code and size"),
        ],
    );
}
