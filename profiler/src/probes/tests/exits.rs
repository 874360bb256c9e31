//! The search for a function's returns.

use xprof_tests::unit_test;

use super::fixture::{LIBRARY, Workshop, assert_marked, check, check_body};

#[test]
fn only_reachable_returns_are_exits() {
    check_body("entry 0; je 1f; exit; rep ret; ret; 1: js 2f; exit; ret; 2: ud2; ret");
}

#[test]
fn cold_parts_and_tail_calls_are_followed_and_callees_are_not() {
    check(
        "function cuInit; entry 0; push %rbx; call callee; je cold; back: pop %rbx; jmp tail
         end cuInit
         part callee; ret; endpart
         part tail; exit; ret; endpart
         .section .text.unlikely; part cold; js back; pop %rbx; exit; ret; endpart",
    );
}

#[test]
fn tail_calls_of_the_files_own_exports_are_followed() {
    let source = "function cuInit; entry 0; je by_stub@PLT; js foreign@PLT
                  jmp *by_slot@GOTPCREL(%rip); end cuInit
                  function by_stub; exit; ret; end by_stub
                  function by_slot; exit; ret; end by_slot";
    unit_test(|| {
        let workshop = Workshop::new()?;
        for stubs in ["lazy", "ibtplt"] {
            let flags = [LIBRARY, &["-z", stubs, "-Wl,--no-ld-generated-unwind-info"]].concat();
            assert_marked(&workshop.assemble(source, &flags));
        }
        Ok(())
    });
}

#[test]
fn a_shared_return_is_one_site() {
    check(
        "function PMPI_Send; entry 0; jmp shared; end PMPI_Send
         function PMPI_Recv; entry 0; jmp shared; end PMPI_Recv
         part shared; exit; ret; endpart",
    );
}

#[test]
fn a_call_at_the_end_does_not_lead_into_the_next_function() {
    for padding in ["", "nop; nopl (%rax)"] {
        check(&format!(
            "function cuInit; entry 0; push %rbx; call fatal@PLT; {padding}; end cuInit
             function next; pop %rbx; ret; end next
             bare PMPI_Send; entry 0; push %rbx; call fatal@PLT; {padding}; endbare PMPI_Send
             part last; pop %rbx; ret; endpart"
        ));
    }
}

#[test]
fn data_after_a_call_is_not_taken_for_code() {
    // These decode as `pop %rbx; ret`, as `ret`, and as `pop %rbx; ret` and then nothing valid.
    check_body("entry 0; push %rbx; call abort@PLT; .byte 0x5b, 0xc3");
    check_body("entry 0; push %rbx; call fatal@PLT; .byte 0xc3");
    check_body("entry 0; push %rbx; call fatal@PLT; .byte 0x5b, 0xc3, 0x06");
}

#[test]
fn code_outside_every_known_function_is_not_followed() {
    check("function cuInit; entry 0; jmp unknown; end cuInit; unknown: ret");
}

#[test]
fn a_return_inside_another_instruction_is_no_exit() {
    check_body("entry 0; je 1f + 1; 1: mov $0xc3, %al; exit; ret");
    check_body("entry 0; jmp 1f + 1; 1: mov $0xc3, %al; ret");
    // A straight reading sees the return, and only control flow the instruction around it.
    check_body("entry 0; je 2f; jmp 1f; .byte 0xb0; 1: .byte 0xb0; 2: ret; exit; ret");
}

/// A `switch` of two cases, followed by a table that belongs to something else.
fn switch(dispatch: &str, mark: &str, second: &str) -> String {
    format!(
        "function cuInit; entry 0; nop; {dispatch}
         movslq (%rdx,%rax,4), %rax; add %rdx, %rax; notrack jmp *%rax
         first: {mark}; ret; second: mov $0xc3, %al; {mark}; ret; other: ret; default: ud2
         end cuInit
         .section .rodata; table: .long first - table, {second} - table, other - table"
    )
}

#[test]
fn a_jump_table_is_read_as_far_as_its_index_is_checked() {
    let checked = [
        "cmp $1, %eax; ja default; lea table(%rip), %rdx",
        "lea table(%rip), %rdx; cmp $2, %edi; jae default; mov %edi, %eax",
        "cmp $1, %dil; jbe 1f; ud2; 1: movzbl %dil, %eax; lea table(%rip), %rdx",
        "cmpl $1, 8(%rdi); lea table(%rip), %rdx; ja default; mov 8(%rdi), %eax",
    ];
    for dispatch in checked {
        check(&switch(dispatch, "exit", "second"));
    }
}

#[test]
fn a_doubtful_jump_table_is_not_read() {
    let unchecked = [
        "lea table(%rip), %rdx",
        "cmp $1, %edi; ja default; lea table(%rip), %rdx",
        "cmp $1, %eax; jg default; lea table(%rip), %rdx",
        "cmp $1, %eax; test %esi, %esi; ja default; lea table(%rip), %rdx",
        "cmp $1, %eax; ja default; inc %eax; lea table(%rip), %rdx",
        "lea table(%rip), %rdx; call callee@PLT; cmp $1, %eax; ja default",
    ];
    for dispatch in unchecked {
        check(&switch(dispatch, "", "second"));
    }
    let checked = "cmp $1, %eax; ja default; lea table(%rip), %rdx";
    check(&switch(checked, "", "second + 1"));
}

#[test]
fn a_table_of_addresses_is_read() {
    unit_test(|| {
        let workshop = Workshop::new()?;
        for jump in ["jmp *table(,%rdi,8)", "mov table(,%rdi,8), %rax; jmp *%rax"] {
            let source = format!(
                "function _start; ud2; end _start
                 function PMPI_Send; cmp $1, %rdi; entry 0; ja default; {jump}
                 first: exit; ret; second: exit; ret; other: ret; default: ud2; end PMPI_Send
                 .section .rodata; table: .quad first, second, other"
            );
            assert_marked(&workshop.assemble(&source, &["-static", "-nostdlib"]));
        }
        Ok(())
    });
}

#[test]
fn the_search_is_bounded() {
    check_body("entry 0; je 1f; exit; ret; 1: .fill 60000, 1, 0x90; ret");
}
