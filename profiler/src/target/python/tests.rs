//! Checks the layouts, the line tables and the walk against every interpreter that is installed.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use profiler_common::python::{ABSENT, Layout, Object};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use xprof_tests::{Finished, Job, checkout, program, unit_test};

use super::lines::Lines;
use super::*;
use crate::model::Tid;
use crate::target::{MappedRange, Mapping, Module, ProcessMemory};

fn on_each_python(test: impl Fn(&xprof_tests::Python)) {
    unit_test(|| {
        program("cc")?;
        let mut outcome = Ok(());
        for (name, python) in xprof_tests::Python::matrix() {
            println!("on {name}");
            outcome = outcome.and(python.map(|it| test(&it)));
        }
        outcome
    });
}

fn workload(python: &xprof_tests::Python, name: &str) -> Command {
    let mut command = python.command();
    command.arg("-I");
    command.arg(checkout().join("tests/workloads").join(name));
    command
}

/// Name, file and line, innermost first.
type Traceback = Vec<(String, String, u32)>;

/// A live interpreter with a thread that does not move.
struct Parked {
    job: Job,
    python: Python,
    interpreter: Interpreter,
    thread_pointer: u64,
    traceback: Traceback,
}

impl Parked {
    fn new(python: &xprof_tests::Python) -> Parked {
        let mut job = Job::spawn(&mut workload(python, "parked.py"));
        let line = job.wait_for_line("parked");
        let json = &line[line.find('[').unwrap()..];
        let (thread_pointer, traceback) = serde_json::from_str(json).unwrap();
        let thread = Tid(job.pid());
        let mut found = MappedRange::all(thread)
            .unwrap()
            .into_iter()
            .filter_map(|range| {
                let module = Module::new(range.open(thread).ok()?, "python".into(), None)?;
                Some((
                    module.python.clone()?,
                    Mapping::new(&range, Some(Arc::new(module))),
                ))
            });
        let (python, mapping) = found.next().expect("no interpreter was recognized");
        let build = python.build.as_ref().unwrap();
        Parked {
            interpreter: Interpreter {
                runtime: build.runtime + mapping.bias,
                layout: build.layout,
            },
            job,
            python,
            thread_pointer,
            traceback,
        }
    }

    fn read(&self, memory: &mut impl Memory) -> Option<Traceback> {
        let (layout, minor) = (
            &self.interpreter.layout,
            self.python.build.as_ref().ok()?.minor,
        );
        let mut walker = Walker::new(self.interpreter, 7);
        let (findings, frames) = walker.walk(memory, self.thread_pointer, &mut 0);
        (findings.outcome == Findings::WHOLE).then_some(())?;
        let mut traceback = Vec::new();
        for frame in frames {
            let code = Code::read(memory, layout, minor, 7, frame)?;
            if !code.is_shim() {
                let line = code.lines?.line_at(frame.position)?;
                traceback.push((code.name, code.file, line));
            }
        }
        Some(traceback)
    }
}

/// The blocks that were read while the process lived, by address.
#[derive(Clone, Default)]
struct Saved(BTreeMap<u64, Vec<u8>>);

impl Saved {
    fn bytes(&mut self, address: u64, length: usize) -> Option<&mut [u8]> {
        // Blocks may overlap.
        let mut nearby = self.0.range_mut(..=address).rev().take(4);
        nearby.find_map(|(start, it)| it.get_mut((address - start) as usize..)?.get_mut(..length))
    }
}

impl Memory for Saved {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let saved = self.bytes(address, into.len());
        saved.map(|it| into.copy_from_slice(it)).is_some()
    }
}

struct Saving<'a>(ProcessMemory, &'a mut Saved);

impl Memory for Saving<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let is_read = self.0.read(address, into);
        if is_read && self.1.bytes(address, into.len()).is_none() {
            self.1.0.insert(address, into.to_vec());
        }
        is_read
    }
}

#[test]
fn versions_and_layouts_agree_with_the_headers() {
    on_each_python(|python| {
        let parked = Parked::new(python);
        assert_eq!(parked.python.version, Some(python.version()));

        let folder = tempfile::tempdir().unwrap();
        let (printer, include) = (folder.path().join("layout"), python.include());
        let mut compile = Command::new("cc");
        compile.arg(checkout().join("profiler/testdata/layout.c"));
        for path in [
            include.join("internal/mimalloc"),
            include.join("internal"),
            include,
        ] {
            compile.arg("-I").arg(path);
        }
        Finished::of(compile.args(["-w", "-o"]).arg(&printer)).succeeded();
        let printed = Finished::of(&mut Command::new(printer)).succeeded().stdout;
        let mut expected: BTreeMap<&str, u64> = (printed.lines())
            .map(|line| line.split_once(' ').unwrap())
            .map(|(name, value)| (name, value.parse().unwrap()))
            .collect();

        for (name, ours) in [
            ("STATUS_ACTIVE", Layout::STATUS_ACTIVE),
            (
                "FIRST_PLACEHOLDER_OWNER",
                Layout::FIRST_PLACEHOLDER_OWNER.into(),
            ),
            (
                "BYTECODE_COPIES_ENTRIES",
                Layout::BYTECODE_COPIES_ENTRIES.into(),
            ),
        ] {
            assert!(expected.remove(name).is_none_or(|it| it == ours), "{name}");
        }
        let layout = format!("{:#?}", parked.interpreter.layout);
        let ours: BTreeMap<&str, u64> = (layout.lines())
            .filter_map(|line| line.trim().strip_suffix(',')?.split_once(": "))
            .map(|(name, value)| (name, value.parse().unwrap()))
            .filter(|&(name, value)| value != u64::from(ABSENT) && !name.ends_with("_size"))
            .collect();
        assert_eq!(ours, expected);
    });
}

#[test]
fn line_tables_give_the_interpreters_lines() {
    on_each_python(|python| {
        let printed = Finished::of(&mut workload(python, "line_tables.py")).succeeded();
        let (minor, mut checked) = (python.minor() as u8, 0);
        for line in printed.stdout.lines() {
            let (first_line, table, expected): (i32, Box<[u8]>, Vec<(i64, u32)>) =
                serde_json::from_str(line).unwrap();
            let lines = Lines::new(minor, first_line, table);
            // Looking up is linear, so a long function is only spot-checked.
            for &(position, line) in expected.iter().step_by(1 + expected.len() / 64) {
                assert_eq!(
                    lines.line_at(position),
                    Some(line),
                    "{position} of {first_line}"
                );
                checked += 1;
            }
        }
        assert!(checked > 5000, "only {checked} instructions");
    });
}

#[test]
fn saved_memory_gives_the_interpreters_traceback_and_damage_does_no_harm() {
    on_each_python(|python| {
        let mut parked = Parked::new(python);
        let mut saved = Saved::default();
        let live = ProcessMemory::new(Tid(parked.job.pid()));
        let expected = Some(parked.traceback.clone());
        assert_eq!(parked.read(&mut Saving(live, &mut saved)), expected);
        drop(parked.job.stdin());
        xprof_tests::wait_until("the job's end", || !parked.job.is_running());
        assert_eq!(parked.read(&mut saved), expected);

        // Pointers are swapped for others, which makes cycles, and for noise.
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let words: Vec<u64> = (saved.0.iter())
            .filter(|(_, block)| block.len() <= Object::SIZE)
            .flat_map(|(&start, block)| (start..).step_by(8).take(block.len() / 8))
            .collect();
        let mut refused = 0;
        for _ in 0..100 {
            let mut damaged = saved.clone();
            for _ in 0..8 {
                let mut any = || words[random.next_u32() as usize % words.len()];
                let (place, other) = (any(), saved.pointer(any(), 0));
                let value = [other, random.next_u64()][random.next_u32() as usize % 2];
                damaged
                    .bytes(place, 8)
                    .unwrap()
                    .copy_from_slice(&value.to_le_bytes());
            }
            refused += u32::from(parked.read(&mut damaged).is_none());
        }
        assert!(refused > 0, "no damage was noticed");
    });
}
