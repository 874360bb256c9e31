//! Unwinds stacks that a program saved before it ended.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use profiler_common::PAGE_SIZE;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tempfile::TempDir;
use xprof_tests::{Finished, Skip, checkout, program, unit_test};

use super::*;
use crate::model::Tid;
use crate::target::{Backing, MappedRange, Mapping, Module};

struct Saved {
    context: Context,
    stack: Vec<u8>,
    space: AddressSpace,
    modules: Modules,
    _folder: TempDir,
}

impl Saved {
    fn new(case: &str, flags: &[&str]) -> Result<Saved, Skip> {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let mut compile = Command::new(program("cc")?);
        compile.args(["-O2", "-w", "-fomit-frame-pointer", "-pthread"]);
        compile.arg(checkout().join("profiler/testdata/saved_stack.c"));
        Finished::of(compile.args(flags).arg("-o").arg(path("program"))).succeeded();
        Finished::of(Command::new(path("program")).arg(case).current_dir(&folder)).succeeded();

        let mut space = AddressSpace::default();
        let maps = fs::read(path("maps")).unwrap();
        for range in maps.split(|&it| it == b'\n').filter_map(MappedRange::parse) {
            if let Backing::File { path, .. } = &range.backing {
                let module = Module::new(range.open(Tid(0)).unwrap(), path.clone(), None);
                space.insert(Mapping::new(&range, module.map(Arc::new)));
            }
        }
        Ok(Saved {
            context: bytemuck::pod_read_unaligned(&fs::read(path("context")).unwrap()),
            stack: fs::read(path("stack")).unwrap(),
            space,
            modules: Modules::default(),
            _folder: folder,
        })
    }

    fn first_page(&self) -> u64 {
        self.context.registers.rsp & !(PAGE_SIZE as u64 - 1)
    }

    /// The functions, innermost first.
    fn unwind(&mut self) -> (Vec<String>, Unwound) {
        let mut stack = StackMemory::default();
        stack.push(Address(self.first_page()), &self.stack);
        let thread = Thread {
            context: &self.context,
            stack: &stack,
            space: &self.space,
            generated: None,
        };
        let (frames, unwound) = unwind(&thread, &mut self.modules);
        let name = |frame: &NativeFrame| {
            let mapping = self.space.find(frame.address)?;
            let (module, address) = (mapping.module.as_ref()?, mapping.own_address(frame.address));
            Some(self.modules.frames(module, address).remove(0).name)
        };
        (frames.iter().filter_map(name).collect(), unwound)
    }
}

fn check(case: &str, flags: &[&str], innermost: &[&str], expected: Unwound) {
    unit_test(|| {
        let (names, unwound) = Saved::new(case, flags)?.unwind();
        assert_eq!(unwound, expected, "{names:?}");
        assert_eq!(names[..innermost.len()], *innermost);
        Ok(())
    });
}

#[test]
fn a_realigned_frame_is_followed_through_its_expression() {
    check(
        "realigned",
        &[],
        &["stop", "realigned", "main"],
        Unwound::Whole,
    );
}

#[test]
fn a_static_program_needs_no_index_of_its_unwind_data() {
    let flags = ["-static", "-Wl,--no-eh-frame-hdr"];
    check(
        "realigned",
        &flags,
        &["stop", "realigned", "main"],
        Unwound::Whole,
    );
}

#[test]
fn a_thread_has_a_root_of_its_own() {
    check("thread", &[], &["stop", "in_thread"], Unwound::Whole);
}

#[test]
fn a_signal_handler_leads_to_what_it_interrupted() {
    unit_test(|| {
        let (names, unwound) = Saved::new("signal", &[])?.unwind();
        let ours = ["stop", "handler", "interrupted", "main", "_start"];
        let seen: Vec<&str> = names
            .iter()
            .map(|it| &it[..])
            .filter(|it| ours.contains(it))
            .collect();
        assert_eq!((seen, unwound), (ours.to_vec(), Unwound::Whole));
        Ok(())
    });
}

#[test]
fn assembly_is_read_to_its_return_past_stale_callers() {
    let expected = ["readable_assembly", "calls_readable", "main"];
    check("readable", &[], &expected, Unwound::Scanned);
}

#[test]
fn a_scan_prefers_the_call_that_fits_and_recovers_the_frame_pointer() {
    let expected = ["opaque_assembly", "calls_opaque", "main"];
    check("opaque", &[], &expected, Unwound::Scanned);
}

#[test]
fn a_missing_stack_leaves_the_innermost_frame_and_is_truncated() {
    unit_test(|| {
        let mut saved = Saved::new("realigned", &[])?;
        saved.stack.clear();
        assert_eq!(
            saved.unwind(),
            (vec!["stop".to_owned()], Unwound::Truncated)
        );
        Ok(())
    });
}

#[test]
fn a_damaged_stack_is_unwound_without_harm() {
    unit_test(|| {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        for case in ["realigned", "signal", "readable", "opaque"] {
            let mut saved = Saved::new(case, &[])?;
            let original = saved.stack.clone();
            let Context {
                registers,
                start_stack,
                ..
            } = saved.context;
            let first = (registers.rsp - saved.first_page()) as usize / 8;
            let used = (start_stack - registers.rsp) as usize / 8;
            let mut truncated = 0;
            for _ in 0..200 {
                saved.stack.clone_from(&original);
                let words = saved.stack.as_chunks_mut::<8>().0;
                for _ in 0..used / 4 {
                    let [a, b] = [(); 2].map(|()| first + random.next_u32() as usize % used);
                    words[a] = words[b];
                }
                let (names, unwound) = saved.unwind();
                assert!((1..=MOST_FRAMES).contains(&names.len()));
                truncated += u32::from(unwound == Unwound::Truncated);
            }
            assert!(truncated > 0, "no damage was noticed in {case}");
        }
        Ok(())
    });
}
