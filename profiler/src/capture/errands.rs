//! Runs what may hang on a process (its memory lock, its file system) on a thread that can be
//! left behind, so that one stuck process does not stop the capture of the others.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::model::ProcessId;

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Errands {
    runner: Option<(Sender<Errand>, JoinHandle<()>)>,
    /// Runners that were left behind, each with the process that it is stuck on.
    stuck: Vec<(ProcessId, JoinHandle<()>)>,
}

impl Errands {
    /// For reading memory.
    pub const SHORT: Duration = Duration::from_millis(500);
    /// For opening files, which may be on a slow network.
    pub const LONG: Duration = Duration::from_secs(5);
    const MOST_STUCK: usize = 1024;

    /// `None` if it took longer than `patience`, or an earlier errand for `process` still hangs.
    pub fn run<T: Send + 'static>(
        &mut self,
        process: ProcessId,
        patience: Duration,
        errand: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.stuck.retain(|(_, runner)| !runner.is_finished());
        if self.stuck.len() == Self::MOST_STUCK || self.stuck.iter().any(|it| it.0 == process) {
            return None;
        }
        // What holds up one process, such as a file server, often holds up many.
        let patience = patience / (1 + self.stuck.len() as u32).pow(2).min(50);
        let (errands, runner) = self.runner.take().or_else(spawn)?;
        let (reply, result) = mpsc::sync_channel(1);
        errands
            .send(Box::new(move || drop(reply.send(errand()))))
            .ok()?;
        match result.recv_timeout(patience) {
            Ok(result) => {
                self.runner = Some((errands, runner));
                Some(result)
            }
            Err(RecvTimeoutError::Timeout) => {
                log::warn!("a read of process {process} hangs; going on without it");
                self.stuck.push((process, runner));
                None
            }
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }
}

fn spawn() -> Option<(Sender<Errand>, JoinHandle<()>)> {
    let (sender, errands) = mpsc::channel::<Errand>();
    let runner = thread::Builder::new().name("errands".to_owned());
    let runner = runner.spawn(move || {
        crate::sys::hurry();
        errands.into_iter().for_each(|errand| errand());
    });
    Some((sender, runner.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_process_is_skipped_until_it_answers_and_others_are_not() {
        let (stuck, other) = (ProcessId(1), ProcessId(2));
        let forever = Duration::from_secs(600);
        let mut errands = Errands::default();
        let (release, held) = mpsc::channel::<()>();
        let patience = Duration::from_millis(1);
        assert_eq!(errands.run(stuck, patience, move || held.recv()), None);
        assert_eq!(errands.run(stuck, forever, || 1), None);
        assert_eq!(errands.run(other, forever, || 2), Some(2));
        drop(release);
        while !errands.stuck[0].1.is_finished() {
            thread::yield_now();
        }
        assert_eq!(errands.run(stuck, forever, || 3), Some(3));
    }
}
