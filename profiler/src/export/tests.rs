//! The exports of made-up recordings.

use std::io::{self, Read, Write};

use prost::Message;

use super::{flamegraph, folded, pprof};
use crate::analysis::{Detail, Stacks, Weight};
use crate::recording::fixture::{Recording, training};

type Format = fn(&Stacks, &mut dyn Write) -> io::Result<()>;

fn export(job: &Recording, format: Format, weight: Weight, detail: Detail) -> Vec<u8> {
    let mut out = Vec::new();
    format(&Stacks::new(&job.profile(), weight, detail), &mut out).unwrap();
    out
}

fn fold(job: &Recording, weight: Weight, detail: Detail) -> Vec<String> {
    let text = String::from_utf8(export(job, folded::write, weight, detail)).unwrap();
    text.lines()
        .map(|line| line.replace("/job/train.py", "F"))
        .collect()
}

fn svg(job: &Recording) -> String {
    String::from_utf8(export(
        job,
        flamegraph::write,
        Weight::Cpu,
        Detail::default(),
    ))
    .unwrap()
}

#[test]
fn each_weight_has_its_stacks() {
    let fold = |weight| fold(&training(), weight, Detail::default());
    assert_eq!(
        fold(Weight::Cpu),
        [
            "<module> (F:30);load (F:7) 300000",
            "<module> (F:31);forward (F:12);at::mm;sgemm 600000",
            "Py_Initialize 100000",
            "[truncated];inflate 50000",
            "[unsampled] 30000",
        ]
    );
    assert_eq!(
        fold(Weight::Gil),
        ["<module> (F:30);load (F:7) 300000", "Py_Initialize 100000"]
    );
    assert_eq!(fold(Weight::Calls), ["<module> (F:32);MPI_Recv 20"]);
    let weight = |line: &String| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(
        fold(Weight::Wall).iter().map(weight).sum::<u64>(),
        4_080_000
    );
}

#[test]
fn stacks_that_look_alike_are_one_line_until_detail_is_asked_for() {
    let mut job = Recording::new();
    job.thread(1, 0, 42, "other")
        .run(0, 1, "-eval f:0 g +h")
        .run(1, 2, "f:0 g@libother");
    job.run(0, 4, "[truncated] -gc");
    let fold = |lines, all_frames| fold(&job, Weight::Cpu, Detail { lines, all_frames });
    assert_eq!(fold(false, false), ["[truncated];gc 4000", "f (F);g 3000"]);
    assert_eq!(
        fold(true, false)[1..],
        [
            "f (F);g (job.c:5) 2000",
            "f (F);g (job.c:5);h (job.c:5) 1000"
        ]
    );
    assert_eq!(
        fold(false, true)[1..],
        ["eval;f (F);g 1000", "f (F);g 2000"]
    );
}

#[test]
fn a_flame_graph_draws_a_frame_once_and_with_all_its_weight() {
    let mut job = Recording::new();
    job.run(0, 10_000, "f")
        .run(0, 20_000, "f2")
        .run(0, 29_999, "f g")
        .run(0, 1, "f narrow");
    let svg = svg(&job);
    assert!(svg.contains("<title>all (60,000,000 µs, 100%)</title>"));
    assert!(svg.contains("<title>f (40,000,000 µs, 66.67%)</title>"));
    assert!(!svg.contains("<title>narrow"));
}

#[test]
fn names_stay_text_in_a_flame_graph() {
    let svg = svg(Recording::new().run(0, 1, "</title><script>&\0\u{ffff};x"));
    assert!(svg.contains(r"<title>&lt;/title&gt;&lt;script&gt;&amp;\u{0}\u{ffff}\u{3b}x (1,000"));
    assert!(!svg.contains(['\0', '\u{ffff}']));
}

#[test]
fn an_empty_flame_graph_says_so() {
    assert!(svg(&Recording::new()).contains("holds no CPU time"));
}

#[test]
fn pprof_has_the_stacks_lines_and_labels() {
    let packed = export(&training(), pprof::write, Weight::Cpu, Detail::default());
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut bytes)
        .unwrap();
    let profile = pprof::Profile::decode(&bytes[..]).unwrap();
    let string = |index: i64| profile.string_table[index as usize].as_str();
    let kind = profile.sample_type[0];
    assert_eq!(
        [0, kind.r#type, kind.unit].map(string),
        ["", "cpu", "microseconds"]
    );
    assert_eq!(
        profile.sample.iter().map(|s| s.value[0]).sum::<i64>(),
        1_080_000
    );

    let sample = profile
        .sample
        .iter()
        .find(|s| s.value == [600_000])
        .unwrap();
    let frames = sample.location_id.iter().map(|&id| {
        let line = &profile.location[id as usize - 1].line[0];
        (
            string(profile.function[line.function_id as usize - 1].name),
            line.line,
        )
    });
    assert_eq!(
        Vec::from_iter(frames),
        [
            ("sgemm", 0),
            ("at::mm", 0),
            ("forward", 12),
            ("<module>", 31)
        ]
    );
    let labels = sample
        .label
        .iter()
        .map(|l| (string(l.key), string(l.str), l.num));
    assert_eq!(
        Vec::from_iter(labels),
        [
            ("pid", "", 41),
            ("tid", "", 41),
            ("thread", "main", 0),
            ("host", "n1", 0)
        ]
    );
}
