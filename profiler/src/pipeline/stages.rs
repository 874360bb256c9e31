//! The loops of the two threads, and what they share with the recorder.

use std::fs::File;
use std::sync::mpsc::{Receiver, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

use tokio::sync::watch;

use super::Status;
use crate::capture::{Capture, Event};
use crate::model::{End, EndReason, Record, Time};
use crate::recording::Writer;
use crate::resolve::Resolver;

/// Events go over in batches, since waking a thread costs as much as resolving a sample.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_AGE: Duration = Duration::from_millis(100);
pub const QUEUE_LENGTH: usize = 64;

pub struct Shared {
    start: Time,
    pub ended: watch::Sender<Option<EndReason>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    status: Status,
    end: Option<Time>,
    pub notes: Vec<String>,
}

impl Shared {
    pub fn new(start: Time) -> Shared {
        Shared {
            start,
            ended: watch::Sender::new(None),
            tally: Mutex::default(),
        }
    }

    /// Only the first reason counts.
    pub fn end(&self, reason: EndReason) {
        (self.ended).send_modify(|ended| _ = ended.get_or_insert(reason));
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        let tally = self.tally();
        Status {
            elapsed: tally.end.unwrap_or_else(Time::now).since(self.start),
            ..tally.status
        }
    }
}

impl Tally {
    fn add(&mut self, record: &Record) {
        let status = &mut self.status;
        match record {
            // Ids count up, and a process is described again when it changes.
            Record::Process(it) if u64::from(it.id.0) >= status.processes => {
                status.processes += 1;
                status.live_processes += 1;
            }
            Record::ProcessEnd { .. } => {
                status.live_processes = status.live_processes.saturating_sub(1);
            }
            Record::Sample(it) => status.samples += u64::from(it.unwound.is_some()),
            Record::Calls(it) => status.calls += it.count,
            Record::Losses(it) => status.lost += it.lost,
            Record::Note(note) => self.notes.push(note.clone()),
            Record::End(it) => self.end = Some(it.time),
            _ => {}
        }
    }
}

/// Gives the capture back, with its probes still in place.
pub fn capture(
    mut capture: Capture,
    deadline: Option<Time>,
    batches: SyncSender<Vec<Event>>,
    shared: &Shared,
) -> Capture {
    crate::sys::hurry();
    let (mut batch, mut bytes, mut sent) = (Vec::new(), 0, Time::now());
    let reason = loop {
        if let Some(reason) = *shared.ended.borrow() {
            break reason;
        }
        for event in capture.step() {
            bytes += event.size();
            batch.push(event);
            if bytes >= BATCH_BYTES {
                // If the writer has stopped, it has also ended the recording.
                let _ = batches.send(mem::take(&mut batch));
                bytes = 0;
            }
        }
        let now = Time::now();
        if now >= sent + BATCH_AGE && !batch.is_empty() {
            let _ = batches.send(mem::take(&mut batch));
            (bytes, sent) = (0, now);
        }
        if capture.job_has_ended() {
            shared.end(EndReason::JobEnded);
        } else if deadline.is_some_and(|it| now >= it) {
            shared.end(EndReason::Duration);
        }
    };
    batch.extend(capture.finish());
    let time = Time::now();
    batch.push(Event::Record(Record::End(End { time, reason })));
    let _ = batches.send(batch);
    capture
}

pub fn write(
    batches: Receiver<Vec<Event>>,
    mut writer: Writer<File>,
    shared: &Shared,
) -> io::Result<()> {
    let mut resolver = Resolver::default();
    let mut records = Vec::new();
    for batch in batches {
        for event in batch {
            resolver.resolve(event, &mut records);
        }
        records.iter().for_each(|record| writer.push(record));
        if (records.iter()).any(|it| matches!(it, Record::Progress(_) | Record::End(_))) {
            writer.flush()?;
        }
        let mut tally = shared.tally();
        records.drain(..).for_each(|record| tally.add(&record));
        tally.status.bytes = writer.bytes_written();
    }
    Ok(())
}
