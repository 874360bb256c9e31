//! The writer against the reader, and the reader against damaged and hostile files.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::fixture::{self, Recording, at};
use super::symbols::LOST;
use super::*;
use crate::model::*;

/// The records, once it is checked that each id is defined before it is used.
fn read(bytes: &[u8]) -> Result<(Vec<Record>, Damage), ReadError> {
    let mut reader = Reader::new(bytes)?;
    let mut records = Vec::new();
    let (mut frames, mut stacks) = (0, 0);
    let (mut processes, mut threads) = (HashSet::new(), HashSet::new());
    while let Some(record) = reader.next_record()? {
        match &record {
            Record::Frame(_) => frames += 1,
            Record::Stack { callers, frame } => {
                assert!(frame.0 < frames && callers.is_none_or(|callers| callers.0 < stacks));
                stacks += 1;
            }
            Record::Process(process) => drop(processes.insert(process.id)),
            Record::Thread(thread) => {
                assert!(processes.contains(&thread.process));
                threads.insert(thread.id);
            }
            Record::Sample(Sample { thread, stack, .. })
            | Record::Calls(Calls { thread, stack, .. }) => {
                assert!(threads.contains(thread) && stack.0 < stacks);
            }
            _ => {}
        }
        records.push(record);
    }
    Ok((records, reader.damage()))
}

/// A chunk reorders its records by kind, and its samples by thread.
fn unordered(records: &[Record]) -> Vec<&Record> {
    let mut records: Vec<&Record> = records.iter().collect();
    records.sort_by_key(|record| match record {
        Record::Frame(_) => (0, 0),
        Record::Stack { .. } => (1, 0),
        Record::Sample(sample) => (2, sample.thread.0),
        _ => (3, 0),
    });
    records
}

/// Each sample's duration, which tells it from the others, and the names on its stack, leaf first.
fn named_samples(records: &[Record]) -> Vec<(Duration, Vec<&str>)> {
    let (mut frames, mut stacks, mut samples) = (Vec::new(), Vec::<Vec<&str>>::new(), Vec::new());
    for record in records {
        match record {
            Record::Frame(frame) => frames.push(frame.name.as_str()),
            Record::Stack { callers, frame } => {
                let callers = callers.map_or(&[][..], |callers| &stacks[callers.0 as usize]);
                stacks.push([&[frames[frame.0 as usize]], callers].concat());
            }
            Record::Sample(s) => samples.push((s.duration, stacks[s.stack.0 as usize].clone())),
            _ => {}
        }
    }
    samples
}

/// The file of `job` with eight records to a chunk, and where each chunk ends.
fn chunked(job: &Recording) -> (Vec<u8>, Vec<usize>) {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &job.header).unwrap();
    let mut ends = vec![writer.bytes_written() as usize];
    for batch in job.records.chunks(8) {
        batch.iter().for_each(|record| writer.push(record));
        writer.flush().unwrap();
        ends.push(writer.bytes_written() as usize);
    }
    (bytes, ends)
}

/// A file with these messages in well-made envelopes.
fn forged(messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut bytes = chunk::preamble();
    for message in messages {
        chunk::wrap(&zstd::bulk::compress(&message, 1).unwrap(), &mut bytes);
    }
    bytes
}

#[test]
fn every_kind_of_record_comes_back() {
    let job = fixture::training();
    let bytes = job.bytes();
    assert_eq!(Reader::new(&bytes[..]).unwrap().header(), Some(&job.header));
    let (records, damage) = read(&bytes).unwrap();
    assert_eq!(unordered(&records), unordered(&job.records));
    assert_eq!(damage, Damage::default());
}

#[test]
fn a_recording_of_version_1_still_opens() {
    let profile = fixture::profile_of(&[include_bytes!("../../testdata/version-1.xprof")]);
    assert!(profile.is_complete());
    assert_eq!(profile.duration(), Duration::from_secs(2));
    assert_eq!(profile.cpu().0, 1_080_000);
    assert_eq!(
        profile
            .threads()
            .map(|(_, t)| t.sampled.wall().0)
            .sum::<u64>(),
        4_050_000
    );
    let quality = profile.quality();
    assert_eq!(
        (quality.samples, quality.scanned, quality.truncated),
        (7, 1, 1)
    );
    assert_eq!(profile.processes[1].exit, Some(Exit::Signal(11)));
    let calls = &crate::analysis::call_totals(&profile)[0];
    assert_eq!((calls.function, calls.count), ("MPI_Recv", 20));
    assert_eq!(calls.callers[0].frame.unwrap().line, Some(32));
}

#[test]
fn every_cut_gives_the_whole_chunks_before_it() {
    let job = fixture::training();
    let (bytes, ends) = chunked(&job);
    for length in 1..bytes.len() {
        let whole = ends.iter().filter(|&&end| end <= length).count();
        match read(&bytes[..length]) {
            Err(error) => assert!(whole == 0 && matches!(error, ReadError::NoWholeChunk)),
            Ok((records, damage)) => {
                assert_eq!(
                    unordered(&records),
                    unordered(&job.records[..(whole - 1) * 8])
                );
                assert!(damage.cut);
                assert_eq!(damage.skipped_bytes as usize, length - ends[whole - 1]);
            }
        }
    }
}

#[test]
fn a_flipped_byte_costs_one_chunk_and_never_gives_a_wrong_name() {
    let job = fixture::training();
    let (bytes, ends) = chunked(&job);
    let truth = named_samples(&job.records);
    let mut seen_lost = false;
    for position in chunk::preamble().len()..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[position] ^= 1 << (position % 8);
        let (records, damage) = read(&bytes).unwrap();
        assert_ne!(damage, Damage::default());

        let hit = ends.iter().filter(|&&end| end <= position).count();
        let batches = job.records.chunks(8).zip(1..);
        let kept = batches
            .filter(|(_, chunk)| *chunk != hit)
            .flat_map(|(batch, _)| batch);
        let samples = named_samples(&records);
        assert_eq!(
            samples.len(),
            kept.filter(|r| matches!(r, Record::Sample(_))).count()
        );
        for (duration, names) in samples {
            let (_, real) = truth.iter().find(|sample| sample.0 == duration).unwrap();
            assert!(names.len() == real.len() || names.last() == Some(&LOST));
            assert!(
                names
                    .iter()
                    .zip(real)
                    .all(|(name, real)| name == real || *name == LOST)
            );
            seen_lost |= names.contains(&LOST);
        }
    }
    assert!(seen_lost);
}

#[test]
fn repeated_chunks_and_those_of_another_recording_are_not_counted() {
    let job = fixture::training();
    let (bytes, ends) = chunked(&job);
    let mut other = fixture::training();
    other.header.start = at(1);
    let mixed = [&bytes[..ends[2]], &other.bytes(), &bytes[ends[0]..]].concat();
    let (records, damage) = read(&mixed).unwrap();
    assert_eq!(unordered(&records), unordered(&job.records));
    assert_eq!(damage.skipped_bytes as usize, mixed.len() - bytes.len());
}

#[test]
fn what_is_no_recording_gets_its_own_error() {
    let mut newer = fixture::training().bytes();
    newer[8] = 2;
    assert!(matches!(read(&newer), Err(ReadError::Version(2))));
    assert!(matches!(read(b""), Err(ReadError::Empty)));
    assert!(matches!(
        read(b"#!/bin/sh\n"),
        Err(ReadError::NotARecording)
    ));
}

#[test]
fn unknown_fields_and_events_are_passed_over() {
    let note = wire::Chunk {
        events: vec![wire::Event {
            kind: Some(wire::Kind::Note("kept".into())),
        }],
        ..Default::default()
    };
    // An event of kind 15, and field 15 of the chunk.
    let future = [7 << 3 | 2, 2, 15 << 3, 1, 15 << 3, 1];
    let (records, damage) = read(&forged([[&future[..], &note.encode_to_vec()].concat()])).unwrap();
    assert_eq!(records, [Record::Note("kept".into())]);
    assert_eq!(damage.skipped_bytes, 0);
}

#[test]
fn a_small_file_cannot_claim_much_memory() {
    assert!(matches!(
        read(&forged([vec![0; chunk::MAX_BYTES + 1]])),
        Err(ReadError::NoWholeChunk)
    ));

    let bomb = wire::Chunk {
        strings: Some(wire::Strings {
            first: 1,
            text: vec!["x".repeat(500_000)],
        }),
        frames: Some(wire::Frames {
            flags: vec![0; 100_000],
            name: vec![1; 100_000],
            ..Default::default()
        }),
        ..Default::default()
    };
    assert!(matches!(
        read(&forged([bomb.encode_to_vec()])),
        Err(ReadError::Implausible)
    ));
}

#[test]
fn large_batches_are_split_and_long_text_is_cut() {
    let mut job = Recording::new();
    for number in 0..400 {
        job.run(0, 1, &format!("{number}{}", "é".repeat(7_000)));
    }
    job.run(0, 1, &"é".repeat(2_000_000));
    job.process(0, 41, &"argument ".repeat(300_000), true)
        .ended();
    let (records, damage) = read(&job.bytes()).unwrap();
    assert_eq!(
        (records.len(), damage),
        (job.records.len(), Damage::default())
    );
    let samples = named_samples(&records);
    assert_eq!(samples[..400], named_samples(&job.records)[..400]);
    assert!(samples[400].1[0].ends_with("é…") && samples[400].1[0].len() <= encode::MAX_TEXT);
}

#[test]
fn after_a_failed_write_the_later_chunks_still_open() {
    /// Takes half of its second write, and fails the third.
    struct Disk(Vec<u8>, u32);
    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1 += 1;
            match self.1 {
                2 => self.0.write(&bytes[..bytes.len() / 2]),
                3 => Err(io::ErrorKind::StorageFull.into()),
                _ => self.0.write(bytes),
            }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut disk = Disk(Vec::new(), 0);
    let mut writer = Writer::new(&mut disk, &fixture::header()).unwrap();
    writer.flush().unwrap();
    let mut job = Recording::new();
    for (words, fails) in [("main:1", true), ("main:1 main:2", false)] {
        job.run(0, 1, words)
            .records
            .drain(..)
            .for_each(|record| writer.push(&record));
        assert_eq!(writer.flush().is_err(), fails);
    }
    let (records, damage) = read(&disk.0).unwrap();
    assert_eq!(named_samples(&records)[0].1, ["main", LOST]);
    assert_eq!((damage.missing_chunks, disk.1), (1, 4));
}

#[test]
fn a_busy_thread_takes_under_5_mb_an_hour() {
    const SECONDS: u64 = 120;
    let mut state = 1u64;
    let mut random = move |below: u64| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) % below
    };
    let mut job = Recording::new();
    let mut writer = Writer::new(io::sink(), &job.header).unwrap();
    for tick in 1..=SECONDS * 99 {
        // Most samples have a stack that was not seen before.
        let words = format!(
            "main:1 step:{} op{} kernel{}",
            random(30),
            random(20),
            random(40)
        );
        let sample = Sample {
            time: Time(at(0).0 + tick * 10_101_010 + random(200_000)),
            thread: ThreadId(0),
            stack: job.stack(&words),
            activity: Activity::Running,
            duration: Duration::from_nanos(10_000_000 + random(200_000)),
            holds_gil: random(2) == 0,
            unwound: Some(Unwound::Whole),
        };
        job.push(Record::Sample(sample));
        if tick % 99 == 0 {
            job.charge(0, 1000).push(Record::Progress(sample.time));
            job.records
                .drain(..)
                .for_each(|record| writer.push(&record));
            writer.flush().unwrap();
        }
    }
    let per_hour = writer.bytes_written() * 3600 / SECONDS;
    println!("{per_hour} bytes an hour");
    assert!(per_hour < 5_000_000);
}

/// Small numbers, which refer to something, and those at which arithmetic overflows.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..5u64, 1 => u64::MAX - 2..=u64::MAX, 1 => Just(u32::MAX.into()), 1 => any::<u64>()]
}

prop_compose! {
    fn hostile_chunk()(n in vec(number(), 16), columns in vec(vec(number(), 0..6), 9), text in vec(".{0,4}", 0..4)) -> wire::Chunk {
        let narrow = |column: usize| columns[column].iter().map(|&n| n as u32).collect();
        let events = [
            wire::Kind::Thread(wire::Thread { id: n[3] as u32, process: n[4] as u32, tid: n[5] as u32, start: n[6], name: text.concat() }),
            wire::Kind::CpuTime(wire::CpuTime { thread: n[7] as u32, used: n[8] }),
            wire::Kind::Calls(wire::Calls { time: n[9], thread: n[3] as u32, api: "mpi".into(), function: text.concat(), stack: n[10] as u32, stack_exact: false, count: n[11], timed: n[12], duration: n[13] }),
            wire::Kind::Losses(wire::Losses { lost: n[8], rejected: n[9], calls: n[10], events: n[11] }),
        ];
        wire::Chunk {
            header: Some(wire::Header { start: n[14], start_wall: n[15], rate: n[0] as u32, ..Default::default() }),
            strings: Some(wire::Strings { first: n[0], text }),
            frames: Some(wire::Frames { first: n[1], flags: narrow(0), name: columns[1].clone(), library: columns[2].clone(), file: columns[3].clone(), line: columns[4].clone() }),
            stacks: Some(wire::Stacks { first: n[2], callers: columns[5].clone(), frame: narrow(6) }),
            events: events.map(|kind| wire::Event { kind: Some(kind) }).into(),
            samples: Some(wire::Samples { thread: narrow(7), time: columns[7].iter().map(|&n| n as i64).collect(), duration: columns[8].clone(), stack: narrow(7), flags: narrow(8) }),
            ..Default::default()
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_samples_come_back(rows in vec((any::<u32>(), 0..1u64 << 54, 0..1u64 << 54, 0..24usize, "[^ ]{1,9}( [^ ]{1,9}){0,3}"), 0..30)) {
        let mut job = Recording::new();
        for (thread, time, duration, flags, words) in rows {
            let sample = Sample {
                time: Time(time * 1000),
                thread: ThreadId(thread),
                stack: job.stack(&words),
                activity: [Activity::Running, Activity::Runnable, Activity::Blocked][flags % 3],
                duration: Duration::from_micros(duration),
                holds_gil: flags >= 12,
                unwound: [None, Some(Unwound::Whole), Some(Unwound::Scanned), Some(Unwound::Truncated)][flags % 4],
            };
            job.thread(thread, 0, 1, &words).push(Record::Sample(sample));
        }
        let (records, damage) = read(&job.ended().bytes()).unwrap();
        prop_assert_eq!(unordered(&records), unordered(&job.records));
        prop_assert_eq!(damage, Damage::default());
    }

    #[test]
    fn garbage_between_chunks_loses_nothing(garbage in vec(any::<u8>(), 1..200), place: prop::sample::Index) {
        let job = fixture::training();
        let (bytes, ends) = chunked(&job);
        let (before, after) = bytes.split_at(*place.get(&ends));
        // It begins as a chunk does.
        let (records, damage) = read(&[before, &bytes[12..20], &garbage, after].concat()).unwrap();
        prop_assert_eq!(unordered(&records), unordered(&job.records));
        prop_assert_eq!(damage.skipped_bytes as usize, 8 + garbage.len());
    }

    #[test]
    fn garbage_in_a_good_envelope_is_never_a_whole_recording(message in vec(any::<u8>(), 0..40)) {
        prop_assert!(!read(&forged([message])).is_ok_and(|(_, damage)| damage == Damage::default()));
    }

    #[test]
    fn hostile_numbers_pass_through_every_stage(chunks in vec(hostile_chunk(), 1..5)) {
        use crate::analysis::{Detail, Stacks, Weight};
        use crate::{export, views};
        let bytes = forged(chunks.into_iter().zip(0..).map(|(chunk, sequence)| wire::Chunk { sequence, ..chunk }.encode_to_vec()));
        prop_assert!(read(&bytes).unwrap().1.cut);
        let profile = fixture::profile_of(&[&bytes]);
        views::text::write(&profile, 10, &mut io::sink()).unwrap();
        views::json::write(&profile, 10, &mut io::sink()).unwrap();
        for weight in [Weight::Wall, Weight::Calls] {
            let stacks = Stacks::new(&profile, weight, Detail::default());
            for write in [export::folded::write, export::flamegraph::write, export::pprof::write] {
                write(&stacks, &mut io::sink()).unwrap();
            }
        }
    }
}
