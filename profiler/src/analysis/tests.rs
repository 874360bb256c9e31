//! The totals of made-up recordings.

use std::fs;
use std::time::Duration;

use super::*;
use crate::model::{Activity, Api, EndReason, Gap, Losses, Pid, Record, Sample};
use crate::recording::fixture::{Recording, at, profile_of, training};

fn ms(millis: u64) -> Micros {
    Micros(millis * 1000)
}

#[test]
fn wall_cpu_and_gil_time_are_kept_apart() {
    let profile = training().profile();
    let (python, gzip) = (&profile.processes[0], &profile.processes[1]);
    let main = &python.threads[0];
    assert_eq!([main.wall(), main.cpu()], [ms(2000), ms(1000)]);
    assert_eq!(
        [main.sampled.runnable, main.sampled.blocked],
        [ms(200), ms(800)]
    );
    assert_eq!(python.gil(main), Some(ms(400)));
    assert_eq!(gzip.gil(&gzip.threads[0]), None);
}

#[test]
fn cpu_time_is_the_kernels_and_what_no_sample_covers_is_unsampled() {
    let mut job = Recording::new();
    job.run(0, 100, "a").charge(0, 60).charge(0, 30);
    job.process(1, 42, "true", false)
        .thread(1, 1, 42, "true")
        .charge(1, 4);
    job.process(2, 43, "cut", false)
        .thread(2, 2, 43, "cut")
        .run(2, 20, "a");
    let profile = job.profile();
    let figures = |p: &Process| (p.cpu(), p.cpu_is_charged(), p.unsampled_cpu());
    assert_eq!(
        profile.processes.iter().map(figures).collect::<Vec<_>>(),
        [
            (ms(90), true, ms(0)),
            (ms(4), true, ms(4)),
            (ms(20), false, ms(0))
        ]
    );
}

#[test]
fn more_time_for_an_earlier_stack_is_no_new_sample() {
    let mut job = Recording::new();
    let Some(&Record::Sample(first)) = job.run(0, 10, "[truncated] a").records.last() else {
        unreachable!()
    };
    job.push(Record::Sample(Sample {
        unwound: None,
        ..first
    }));
    let profile = job.profile();
    assert_eq!(
        (profile.quality().samples, profile.quality().truncated),
        (1, 1)
    );
    assert_eq!(profile.cpu(), ms(20));
}

#[test]
fn a_cut_or_aborted_recording_is_incomplete_and_has_a_length() {
    let mut job = Recording::new();
    let cut = job.push(Record::Progress(at(700))).profile();
    assert_eq!(cut.duration(), Duration::from_millis(700));
    let aborted = job.end(900, EndReason::Aborted).profile();
    for profile in [cut, aborted] {
        assert!(!profile.is_complete());
        assert!(
            profile.warnings[0]
                .to_string()
                .starts_with("job.xprof is incomplete")
        );
    }
    assert!(
        Recording::new()
            .end(900, EndReason::Interrupted)
            .profile()
            .is_complete()
    );
}

#[test]
fn recordings_combine_though_their_pids_repeat() {
    let later = |host: &str, seconds| {
        let mut job = training();
        job.header.host = host.into();
        job.header.start_wall += Duration::from_secs(seconds);
        job.bytes()
    };
    let mut profile = profile_of(&[&later("n1", 0), &later("n2", 1), &later("n3", 60)]);
    assert_eq!((profile.processes.len(), profile.cpu()), (6, ms(3 * 1080)));
    assert_eq!(profile.duration(), Duration::from_secs(3 + 2));

    let unknown = profile.select(&[Pid(7)]).unwrap_err();
    assert_eq!(Vec::from_iter(unknown.present), [Pid(41), Pid(42)]);
    profile.select(&[Pid(42)]).unwrap();
    assert_eq!(profile.cpu(), ms(3 * 80));
}

#[test]
fn choosing_a_process_leaves_out_the_other_recordings_losses() {
    let mut other = Recording::new();
    other.header.host = "n2".into();
    other.process(1, 77, "x", false).ended();
    let mut profile = profile_of(&[&training().bytes(), &other.bytes()]);
    profile.select(&[Pid(77)]).unwrap();
    assert_eq!(profile.host(&profile.processes[0]), Some("n2"));
    assert_eq!(profile.quality().losses, Losses::default());
}

#[test]
fn a_folder_gives_each_of_its_recordings_once() {
    let folder = tempfile::tempdir().unwrap();
    let open = |names: &[&str]| {
        let paths: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
        find(&paths).and_then(|inputs| load(&inputs))
    };
    let put = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    put("notes.txt", b"text");
    assert!(matches!(open(&["."]), Err(LoadError::EmptyFolder(_))));

    put("a.xprof", &training().bytes());
    put("b.xprof", &training().bytes());
    let profile = open(&[".", "a.xprof"]).unwrap();
    assert_eq!((profile.cpu(), profile.warnings.len()), (ms(1080), 1));
    assert!(profile.is_complete());

    put("c.xprof", b"");
    let profile = open(&["."]).unwrap();
    assert!(!profile.is_complete() && profile.cpu() == ms(1080));
    let error = open(&["a.xprof", "c.xprof"]).err().unwrap();
    assert!(error.to_string().ends_with("c.xprof is empty"));
}

#[test]
fn a_thread_whose_definition_was_lost_is_unknown() {
    let profile = Recording::new().run(9, 10, "a").ended().profile();
    let (process, thread) = profile.threads().find(|(_, t)| t.cpu() == ms(10)).unwrap();
    assert_eq!((process.pid, thread.tid), (None, None));
    assert!(!profile.is_complete());
}

#[test]
fn hotspots_count_recursion_once() {
    let mut job = Recording::new();
    job.run(0, 30, "boot main:1 fib:4 fib:4 fib:5 -alloc")
        .run(0, 70, "boot main:1 fib:4 add add");
    let hot = Hotspots::new(&job.profile());
    let rows = |spots: &[Hotspot]| -> Vec<String> {
        let row = |s: &Hotspot| {
            format!(
                "{}:{:?} {} {}",
                s.frame.name,
                s.frame.line,
                s.own.0 / 1000,
                s.total.0 / 1000
            )
        };
        spots.iter().map(row).collect()
    };
    assert_eq!(
        rows(&hot.python_lines),
        [
            "fib:Some(4) 70 100",
            "fib:Some(5) 30 30",
            "main:Some(1) 0 100"
        ]
    );
    assert_eq!(
        rows(&hot.python_functions),
        ["fib:None 100 100", "main:None 0 100"]
    );
    assert_eq!(
        rows(&hot.native_functions),
        ["add:None 70 70", "boot:None 0 100"]
    );
}

#[test]
fn a_wait_is_named_by_its_call_into_the_c_library() {
    let profile = training().profile();
    let waits = waits(&profile);
    let rows = waits.iter().map(|w| {
        (
            w.function.unwrap(),
            w.place.unwrap().name.as_str(),
            w.blocked,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("cond_wait", "idle", ms(2000)),
            ("poll", "<module>", ms(800))
        ]
    );
}

#[test]
fn a_count_is_exact_only_if_no_call_can_have_been_missed() {
    let exact = |change: &dyn Fn(&mut Recording)| {
        let mut job = Recording::new();
        job.process(1, 42, "other", false)
            .cover(0, Api::Mpi, None)
            .calls(0, 5, 5, 9, "MPI_Send");
        change(&mut job);
        let profile = job.ended().profile();
        let total = &call_totals(&profile)[0];
        assert_eq!(total.count_exact(), total.time_exact());
        total.count_exact()
    };
    let gap = |process, api| exact(&|job| _ = job.cover(process, api, Some(Gap::Attach)));
    let losing = |losses| exact(&|job| _ = job.push(Record::Losses(losses)));
    assert!(gap(1, Api::Mpi) && gap(0, Api::Cuda) && !gap(0, Api::Mpi));
    assert!(exact(&|job| _ = job
        .cover(0, Api::Mpi, Some(Gap::Attach))
        .cover(0, Api::Mpi, None)));
    assert!(losing(Losses {
        lost: 1,
        rejected: 1,
        ..Losses::default()
    }));
    assert!(!losing(Losses {
        calls: 1,
        ..Losses::default()
    }));
    assert!(!losing(Losses {
        events: 1,
        ..Losses::default()
    }));

    let cut = Recording::new().calls(0, 5, 5, 9, "MPI_Send").profile();
    assert_eq!(call_totals(&cut)[0].doubt, Some(Doubt::Incomplete));
}

#[test]
fn untimed_calls_take_their_time_from_samples() {
    let time = |timed, measured, sampled| {
        let mut job = Recording::new();
        job.calls(0, 4, 0, 0, "main:1 MPI_Recv")
            .calls(0, 0, timed, measured, "main:1 MPI_Recv");
        if sampled > 0 {
            job.sample(
                0,
                Activity::Blocked,
                sampled,
                "main:1 MPI_Recv MPI_Recv poll",
            );
        }
        let profile = job.run(0, 999, "main:2").ended().profile();
        let total = &call_totals(&profile)[0];
        (total.time.map(|time| time.as_millis()), total.time_exact())
    };
    assert_eq!(time(4, 30, 50), (Some(30), true));
    assert_eq!(time(3, 30, 50), (Some(50), false));
    assert_eq!(time(3, 30, 20), (Some(30), false));
    assert_eq!(time(0, 0, 20), (Some(20), false));
    assert_eq!(time(0, 0, 0), (None, false));
}

#[test]
fn calls_are_traced_to_their_python_line_or_native_caller() {
    let mut job = Recording::new();
    job.calls(0, 2, 0, 0, "main:1 step:5 a MPI_Send")
        .calls(0, 3, 0, 0, "main:2 step:5 b MPI_Send");
    let profile = job.calls(0, 4, 0, 0, "solve +halo MPI_Send").profile();
    let totals = call_totals(&profile);
    let callers = totals[0]
        .callers
        .iter()
        .map(|c| (c.frame.unwrap().name.as_str(), c.count));
    assert_eq!(Vec::from_iter(callers), [("step", 5), ("solve", 4)]);
}

#[test]
fn a_very_deep_stack_needs_no_deep_recursion() {
    let words = format!("main:1{}", " f".repeat(100_000));
    let profile = Recording::new().run(0, 5, &words).profile();
    assert_eq!(Hotspots::new(&profile).native_functions[0].total, ms(5));
}
