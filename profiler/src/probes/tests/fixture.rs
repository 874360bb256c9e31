//! Builds libraries whose source says where their probe sites must be.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex};
use tempfile::TempDir;
use xprof_tests::{Finished, Skip, program, unit_test};

use crate::model::{Api, FileOffset};
use crate::probes::{Plan, SiteKind, TABLE, plan};

/// `entry N` and `exit` mark the next instruction. A `function` is exported and has a size and
/// unwind data, a `part` has only unwind data, and a `bare` function only a size.
const MACROS: &str = r#"
    .macro entry pushed; entry_\pushed\()_\@: ; .endm
    .macro exit; exit_\@: ; .endm
    .macro bare name; .globl \name; .type \name, @function; \name: ; .endm
    .macro endbare name; .size \name, . - \name; .endm
    .macro part name; \name: .cfi_startproc; .endm
    .macro endpart; .cfi_endproc; .endm
    .macro function name; bare \name; .cfi_startproc; .endm
    .macro end name; .cfi_endproc; endbare \name; .endm
    .section .note.GNU-stack, "", @progbits
    .text
"#;

/// The base address makes addresses differ from file offsets.
pub const LIBRARY: &[&str] = &["-shared", "-nostdlib", "-Wl,-Ttext-segment=0x30000"];

pub struct Workshop {
    folder: TempDir,
    compiler: PathBuf,
}

impl Workshop {
    pub fn new() -> Result<Workshop, Skip> {
        Ok(Workshop {
            folder: TempDir::new().unwrap(),
            compiler: program("gcc")?,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// Compiles C source into `output`.
    pub fn compile(&self, output: &str, source: &str, flags: &[&str]) -> PathBuf {
        self.build(output, "source.c", source, flags)
    }

    pub fn assemble(&self, source: &str, flags: &[&str]) -> Vec<u8> {
        let source = format!("{MACROS}{source}\n");
        fs::read(self.build("assembled", "source.s", &source, flags)).unwrap()
    }

    fn build(&self, output: &str, input: &str, source: &str, flags: &[&str]) -> PathBuf {
        let output = self.path(output);
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        fs::write(self.path(input), source).unwrap();
        let mut gcc = Command::new(&self.compiler);
        gcc.current_dir(self.path("")).args(["-O2", input, "-o"]);
        Finished::of(gcc.arg(&output).args(flags)).succeeded();
        output
    }
}

/// The symbols that lie in a section, at the offsets that the section headers give.
pub fn labels(elf: &[u8]) -> Vec<(String, FileOffset)> {
    let header = FileHeader64::<LE>::parse(elf).unwrap();
    let sections = header.sections(LE, elf).unwrap();
    let table = sections.symbols(LE, elf, object::elf::SHT_SYMTAB).unwrap();
    let labels = table.iter().filter_map(|symbol| {
        let index = SectionIndex(symbol.st_shndx(LE).into());
        let section = sections.section(index).ok()?;
        let within = symbol.st_value(LE).checked_sub(section.sh_addr(LE))?;
        let name = String::from_utf8_lossy(table.symbol_name(LE, symbol).ok()?);
        Some((name.into(), FileOffset(section.sh_offset(LE) + within)))
    });
    labels.collect()
}

/// Checks that the plan has the marked sites, and no others.
#[track_caller]
pub fn assert_marked(elf: &[u8]) -> Plan {
    let marks = labels(elf).into_iter().filter_map(|(name, offset)| {
        let kind = match name.split('_').collect::<Vec<_>>()[..] {
            ["entry", pushed, _] => SiteKind::Entry {
                pushed: pushed.parse().unwrap(),
            },
            ["exit", _] => SiteKind::Exit,
            _ => return None,
        };
        Some((offset, kind))
    });
    let mut marks: Vec<_> = marks.collect();
    marks.sort_by_key(|mark| mark.0);
    let plan = plan(elf, &Api::ALL).expect("the file has probed functions");
    let sites: Vec<_> = plan.sites.iter().map(|it| (it.offset, it.kind)).collect();
    assert_eq!(sites, marks, "skipped: {:?}", plan.skipped);
    plan
}

/// Checks the sites of a library, and its skipped functions, each with a part of its reason.
pub fn check_skipping(source: &str, expected: &[(&str, &str)]) {
    unit_test(|| {
        let skipped = assert_marked(&Workshop::new()?.assemble(source, LIBRARY)).skipped;
        assert_eq!(skipped.len(), expected.len(), "{skipped:?}");
        for (skipped, (name, reason)) in skipped.iter().zip(expected) {
            assert_eq!(TABLE[skipped.row].name, *name);
            assert!(skipped.reason.contains(reason), "{skipped:?}");
        }
        Ok(())
    });
}

/// Checks the sites of a library in which nothing is skipped.
pub fn check(source: &str) {
    check_skipping(source, &[]);
}

/// As [`check`], for a library whose only function has this body.
pub fn check_body(body: &str) {
    check(&format!("function cuInit; {body}\n end cuInit"));
}
