//! Keeps each process's mappings, and acts on the interpreters and libraries in them.

use std::sync::Arc;
use std::time::Duration;

use super::Capture;
use super::inputs::Change;
use super::links::Cause;
use super::python::Interpreters;
use crate::capture::errands::Errands;
use crate::model::{Pid, Tid, Time};
use crate::target::{Backing, MappedRange, Mapping};

/// A change in a process that is not followed, or whose fork has not been read yet: a preempted
/// probe can hold up the ring.
pub type Stray = (Time, Pid, Change);

const STRAYS_KEPT: usize = 1024;
const STRAYS_KEPT_FOR: Duration = Duration::from_secs(2);

impl Capture {
    pub(super) fn changed(&mut self, time: Time, pid: Pid, change: Change) {
        let Some(process) = self.tree.live_process(pid) else {
            let is_old = |it: &Stray| it.0 + STRAYS_KEPT_FOR < time;
            while self.strays.len() >= STRAYS_KEPT || self.strays.front().is_some_and(is_old) {
                self.strays.pop_front();
            }
            self.strays.push_back((time, pid, change));
            return;
        };
        match change {
            Change::Cleared => {
                process.space = Arc::default();
                process.python = Interpreters::default();
                process.record.python = None;
                process.probed.unmap_all();
            }
            Change::Mapped(thread, range) => self.mapped(pid, thread, &range, Cause::Load(time)),
        }
    }

    pub(super) fn replay_strays(&mut self, pid: Pid, since: Time) {
        let is_its = |it: &Stray| it.1 == pid && it.0 >= since;
        if self.strays.back().is_some_and(|it| it.0 >= since) {
            let its;
            (its, self.strays) = self.strays.drain(..).partition(is_its);
            for (time, pid, change) in its {
                self.changed(time, pid, change);
            }
        }
    }

    /// Takes the mappings from `/proc`.
    pub(super) fn read_mappings(&mut self, pid: Pid, cause: Cause) {
        let Some(process) = self.tree.live_process(pid) else {
            return;
        };
        let (id, thread) = (process.record.id, process.any_thread());
        let ranges = (self.errands).run(id, Errands::LONG, move || MappedRange::all(thread));
        let ranges = match ranges {
            Some(Ok(ranges)) => ranges,
            Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => return,
            Some(Err(error)) => {
                return self.note(format!(
                    "The mappings of process {pid} cannot be read ({error}), so its stacks have \
                     no names. Reading them takes root or CAP_SYS_PTRACE."
                ));
            }
            None => return process.unread = Some(cause),
        };
        for range in ranges {
            self.mapped(pid, thread, &range, cause);
        }
    }

    /// Tries again the processes that were stuck, or whose interpreter was in doubt.
    pub(super) fn reread_mappings(&mut self) {
        let live = (self.tree.processes.values_mut()).filter(|it| !it.live.is_empty());
        let open = live.filter(|it| it.unread.is_some() || it.python.undecided);
        for (pid, unread) in Vec::from_iter(open.map(|it| (it.record.pid, it.unread.take()))) {
            match unread {
                Some(cause) => self.read_mappings(pid, cause),
                None => self.choose_interpreter(pid),
            }
        }
    }

    fn mapped(&mut self, pid: Pid, thread: Tid, range: &MappedRange, cause: Cause) {
        let Some(process) = self.tree.live_process(pid) else {
            return;
        };
        let (mut file, mut refusal) = (None, None);
        if range.backing != Backing::Anonymous {
            let (files, asked) = (self.files.clone(), range.clone());
            let open = move || files.mapped(&asked, thread);
            match self.errands.run(process.record.id, Errands::LONG, open) {
                Some(Ok(examined)) => file = examined,
                Some(Err(error)) => refusal = Some(error),
                None => _ = process.unread.get_or_insert(cause),
            }
        }
        let mapping = Mapping::new(range, file.as_ref().map(|it| it.module.clone()));
        Arc::make_mut(&mut process.space).insert(mapping);
        let Some(file) = file else {
            if let (Backing::File { path, .. }, Some(error)) = (&range.backing, refusal)
                && error.kind() == std::io::ErrorKind::PermissionDenied
            {
                self.note(format!(
                    "Root may not read {}, so any symbols, Python frames and calls in it are \
                     missing. On NFS, make it readable to all; on FUSE, mount with allow_root.",
                    path.display()
                ));
            }
            return;
        };
        (self.prober).mapped(process, &file, cause, &mut self.errands, &mut self.events);
        let Some(python) = &file.module.python else {
            return;
        };
        if let Err(reason) = python.build {
            if process.record.python.is_none() {
                process.record.python = python.version.clone();
                process.announce(&mut self.events);
            }
            let version = python.version.as_deref().unwrap_or("of an unknown version");
            self.note(format!(
                "Python {version} in {} has native frames only: {reason}.",
                file.module.path.display()
            ));
        } else {
            self.choose_interpreter(pid);
        }
    }

    fn choose_interpreter(&mut self, pid: Pid) {
        if let Some(process) = self.tree.live_process(pid)
            && process.choose_interpreter(&mut self.errands)
            && let Some(chosen) = &process.python.chosen
        {
            (self.kernel).set_interpreter(process.image, chosen.interpreter);
            process.record.python = chosen.version.clone();
            process.announce(&mut self.events);
        }
    }
}
