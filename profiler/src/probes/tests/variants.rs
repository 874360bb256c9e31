//! One call counts once, whichever symbols it passes through.

use xprof_tests::unit_test;

use super::fixture::{LIBRARY, Workshop, assert_marked, check, check_skipping};
use crate::probes::TABLE;

const SEND: &str = "function PMPI_Send; entry 0; push %rbx; pop %rbx; exit; ret; end PMPI_Send";

#[test]
fn every_variant_belongs_to_its_row() {
    unit_test(|| {
        let variants = TABLE.iter().enumerate();
        let variants = variants.flat_map(|(row, it)| it.symbols.iter().map(move |it| (row, it)));
        let (rows, source): (Vec<usize>, String) = variants
            .map(|(row, it)| (row, format!("function {it}; entry 0; ret; end {it}\n")))
            .unzip();
        let plan = assert_marked(&Workshop::new()?.assemble(&source, LIBRARY));
        assert_eq!(Vec::from_iter(plan.sites.iter().map(|it| it.row)), rows);
        Ok(())
    });
}

#[test]
fn aliases_are_one_site() {
    check(&format!("bare PMPI_Send_c; {SEND}; endbare PMPI_Send_c"));
}

#[test]
fn a_variant_that_always_ends_in_another_is_counted_there() {
    let tails = [
        "jmp PMPI_Send@PLT",
        "jmp *PMPI_Send@GOTPCREL(%rip)",
        "push %rbx; call check@PLT; pop %rbx; je PMPI_Send@PLT; jmp helper",
        "movslq %esi, %rsi",
    ];
    for tail in tails {
        check(&format!(
            "part helper; jmp PMPI_Send@PLT; endpart
             function PMPI_Send_c; {tail}; end PMPI_Send_c; .p2align 4; {SEND}"
        ));
    }
}

#[test]
fn a_variant_that_sometimes_ends_in_another_counts_its_other_calls() {
    let bodies = [
        "test %esi, %esi; jns PMPI_Send@PLT; entry 0; push %rbx; pop %rbx; exit; ret",
        "push %rbx; js 1f; pop %rbx; jmp PMPI_Send@PLT; 1: entry 8; pop %rbx; exit; ret",
    ];
    for body in bodies {
        check(&format!(
            "function PMPI_Send_c; {body}; end PMPI_Send_c; {SEND}"
        ));
    }
}

#[test]
fn a_row_is_skipped_whole_if_one_variant_cannot_be_counted() {
    check_skipping(
        "function PMPI_Send_c; push %rbx; call check@PLT; pop %rbx; je PMPI_Send@PLT; ret
         end PMPI_Send_c
         function PMPI_Send; nop; je shared; ret; end PMPI_Send
         function PMPI_Recv; entry 0; jmp shared; end PMPI_Recv
         part shared; exit; ret; endpart",
        &[("MPI_Send", "would count twice")],
    );
}

#[test]
fn a_site_is_not_one_that_another_variant_jumps_to() {
    check(
        "function PMPI_Send; entry 0; endbr64; 1: push %rbx; pop %rbx; exit; ret; end PMPI_Send
         function PMPI_Send_c; entry 0; jmp 1b; end PMPI_Send_c",
    );
}

#[test]
fn a_function_that_ends_in_another_row_is_skipped() {
    check_skipping(
        &format!("function PMPI_Barrier; nop; jmp PMPI_Send@PLT; end PMPI_Barrier; {SEND}"),
        &[("MPI_Barrier", "ends in MPI_Send")],
    );
}

#[test]
fn rows_that_share_their_code_are_skipped() {
    check_skipping(
        "bare PMPI_Recv; function PMPI_Send; nop; ret; end PMPI_Send; endbare PMPI_Recv",
        &[("MPI_Send", "with MPI_Recv"), ("MPI_Recv", "with MPI_Send")],
    );
}

#[test]
fn every_version_of_a_symbol_is_probed() {
    unit_test(|| {
        let workshop = Workshop::new()?;
        std::fs::write(workshop.path("versions"), "V1 {}; V2 {};").unwrap();
        let source = "function old; entry 0; ret; end old; .symver old, cuInit@V1
                      function new; entry 0; ret; end new; .symver new, cuInit@@V2";
        let flags = [LIBRARY, &["-Wl,--version-script=versions"]].concat();
        assert_marked(&workshop.assemble(source, &flags));
        Ok(())
    });
}
