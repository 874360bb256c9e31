//! Which files are probed at all, and files that are damaged.

use std::fs;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use xprof_tests::unit_test;

use super::fixture::{LIBRARY, Workshop, assert_marked, labels};
use crate::model::Api;
use crate::probes::{Plan, plan};

const TWO_APIS: &str = "
    function cuInit; entry 0; push %rbx; call other@PLT; pop %rbx; exit; ret; end cuInit
    function PMPI_Send; cmp $1, %edi; entry 0; ja own@PLT; lea table(%rip), %rdx
    movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax; 1: exit; ret; 2: exit; ret
    end PMPI_Send
    function own; exit; ret; end own
    .section .rodata; table: .long 1b - table, 2b - table";

fn plan_of_c(workshop: &Workshop, source: &str) -> Option<Plan> {
    let source = format!("#include <dlfcn.h>\n{source}");
    let library = workshop.compile("library", &source, &["-shared", "-fPIC"]);
    plan(&fs::read(library).unwrap(), &Api::ALL)
}

#[test]
fn either_hash_table_will_do_without_section_headers() {
    unit_test(|| {
        for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
            let mut elf = Workshop::new()?.assemble(TWO_APIS, &[LIBRARY, &[style]].concat());
            let whole = assert_marked(&elf);
            // e_shoff, e_shnum and e_shstrndx
            elf[0x28..0x30].fill(0);
            elf[0x3c..0x40].fill(0);
            assert_eq!(plan(&elf, &Api::ALL), Some(whole));
        }
        Ok(())
    });
}

#[test]
fn only_the_wanted_apis_are_planned() {
    unit_test(|| {
        let elf = Workshop::new()?.assemble(TWO_APIS, LIBRARY);
        assert_eq!(assert_marked(&elf).apis, [Api::Cuda, Api::Mpi]);
        let cuda = plan(&elf, &[Api::Cuda, Api::Cupti]).unwrap();
        assert_eq!((cuda.apis, cuda.sites.len()), (vec![Api::Cuda], 2));
        assert_eq!(plan(&elf, &[Api::Cupti]), None);
        assert_eq!(plan(&elf, &[]), None);
        Ok(())
    });
}

#[test]
fn the_text_is_the_code_and_nothing_else() {
    unit_test(|| {
        let flags = [LIBRARY, &["-z", "separate-code"]].concat();
        let elf = Workshop::new()?.assemble(TWO_APIS, &flags);
        let text = assert_marked(&elf).text;
        let mut inside = labels(&elf);
        inside.retain(|(_, offset)| text.contains(&offset.0));
        let has = |name| inside.iter().any(|label| label.0 == name);
        assert!(has("cuInit") && has("own") && !has("table"), "{inside:?}");
        Ok(())
    });
}

#[test]
fn what_only_passes_calls_on_is_not_probed() {
    let forwarders = [
        // A preloaded tool, and a Fortran binding.
        "int PMPI_Barrier(int); int MPI_Barrier(int c) { return PMPI_Barrier(c); }",
        "int PMPI_Barrier(int); void pmpi_barrier_(int *c, int *e) { *e = PMPI_Barrier(*c); }",
        // Large counts for an MPI that lacks them.
        "int PMPI_Send(int); int PMPI_Send_c(long n) { return PMPI_Send(n); }",
        "int MPI_Send(int); int PMPI_Send_c(long n) { return MPI_Send(n); }",
        // An ABI shim, and interposers.
        r#"static int (*real)(int);
           __attribute__((constructor)) void load(void) {
               real = dlsym(dlopen("libmpi.so", RTLD_NOW), "PMPI_Barrier");
           }
           int PMPI_Barrier(int c) { return real(c + 1) - 1; }"#,
        r#"int cuInit(int f) { return ((int (*)(int))dlsym((void *)-1, "cuInit"))(f); }"#,
        r#"__attribute__((noinline)) static int pass(const char *name, int f) {
               return ((int (*)(int))dlsym((void *)-1, name))(f) + 1;
           }
           int cuInit(int f) { return pass("cuInit", f) - 1; }"#,
    ];
    unit_test(|| {
        let workshop = Workshop::new()?;
        for source in forwarders {
            assert_eq!(plan_of_c(&workshop, source), None, "{source}");
        }
        Ok(())
    });
}

#[test]
fn an_implementation_may_use_pointers_or_dlsym() {
    let look_up = "void *look_up(const char *name) { return dlsym(0, name); }";
    let by_pointer = "int (*barrier)(int); int PMPI_Barrier(int c) { return barrier(c); }";
    let implementations = [
        by_pointer.to_owned(),
        format!("{look_up} int cuInit(int flags) {{ return 34; }}"),
        format!("{look_up} {by_pointer} void MPIR_Err_create_code(void) {{}}"),
    ];
    unit_test(|| {
        let workshop = Workshop::new()?;
        for source in implementations {
            let plan = plan_of_c(&workshop, &source);
            assert!(plan.is_some_and(|it| !it.sites.is_empty()), "{source}");
        }
        Ok(())
    });
}

#[test]
fn an_mpi_that_is_linked_into_the_program_is_found() {
    let main = "function main; ud2; end main; .globl _start; _start = main\n";
    let send = "function PMPI_Send; entry 0; jmp helper; end PMPI_Send
                bare helper; exit; ret; endbare helper\n";
    let receive = "function PMPI_Recv; entry 0; nop; exit; ret; end PMPI_Recv\n";
    unit_test(|| {
        let workshop = Workshop::new()?;
        for kind in ["-static", "-static-pie", "-pie"] {
            let elf = workshop.assemble(&[main, send, receive].concat(), &[kind, "-nostdlib"]);
            let plan = assert_marked(&elf);
            let (first, last) = (plan.sites[0].offset, plan.sites[3].offset);
            assert_eq!(plan.text, first.0..last.0 + 1);
        }
        let mixed = workshop.assemble(&[send, main, receive].concat(), &["-nostdlib"]);
        assert!(assert_marked(&mixed).text.is_empty());
        Ok(())
    });
}

#[test]
fn a_library_is_judged_by_its_exports_alone() {
    unit_test(|| {
        let source = ".hidden PMPI_Send; function PMPI_Send; nop; ret; end PMPI_Send";
        let elf = Workshop::new()?.assemble(source, LIBRARY);
        assert_eq!(plan(&elf, &Api::ALL), None);
        Ok(())
    });
}

#[test]
fn files_of_other_kinds_are_not_probed() {
    unit_test(|| {
        let elf = Workshop::new()?.assemble(TWO_APIS, LIBRARY);
        // 32 bits, big-endian, an object file, AArch64.
        for (offset, byte) in [(4, 1), (5, 2), (0x10, 1), (0x12, 183)] {
            let mut other = elf.clone();
            other[offset] = byte;
            assert_eq!(plan(&other, &Api::ALL), None, "byte {offset}");
        }
        assert_eq!(plan(b"#!/bin/sh\n", &Api::ALL), None);
        Ok(())
    });
}

#[test]
fn damaged_files_cause_no_panic_and_no_site_outside_them() {
    let kinds: [&[&str]; 3] = [
        &["-shared", "-Wl,--hash-style=gnu"],
        &["-shared", "-Wl,--hash-style=sysv"],
        &["-pie", "-Wl,-e,cuInit,--defsym,other=own"],
    ];
    unit_test(|| {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
        let mut below = |limit: usize| random.next_u64() as usize % limit;
        let mut changed = 0;
        for kind in kinds {
            // With no padding, every mutation hits something.
            let packed = ["-nostdlib", "-z", "noseparate-code", "-z", "norelro"];
            let elf = Workshop::new()?.assemble(TWO_APIS, &[kind, &packed].concat());
            let whole = plan(&elf, &Api::ALL);
            for _ in 0..5000 {
                let mut damaged = elf.clone();
                for _ in 0..=below(6) {
                    let width = 1 << below(4);
                    let start = below(elf.len() / width) * width;
                    let values = [0, u64::MAX - below(16) as u64, below(usize::MAX) as u64];
                    let value = values[below(3)].to_le_bytes();
                    damaged[start..start + width].copy_from_slice(&value[..width]);
                }
                damaged.truncate(below(elf.len() * 10));
                let plan = plan(&damaged, &Api::ALL);
                let sites = plan.as_ref().map_or(&[][..], |it| &it.sites);
                assert!(sites.is_sorted_by(|a, b| a.offset < b.offset));
                assert!(sites.iter().all(|it| it.offset.0 < damaged.len() as u64));
                changed += usize::from(plan.is_some() && plan != whole);
            }
        }
        assert!(changed > 500, "only {changed} mutations reached the code");
        Ok(())
    });
}
