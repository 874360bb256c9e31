//! Links the probes into each process, and keeps track of when calls may have been missed.
//!
//! The job is never held, so a link that is made after a fork or a load comes a moment late. A
//! link can also be made for a file that is not mapped yet, and is then in place at the load.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use profiler_common::maps::{self, EXIT_COOKIE};
use rustc_hash::FxHashMap;

use super::closer::Closer;
use super::kernel::SiteTable;
use super::tree::Process;
use crate::capture::Event;
use crate::capture::errands::Errands;
use crate::capture::files::Examined;
use crate::model::{Api, Coverage, FileOffset, Gap, Record, Tid, Time};
use crate::probes::{Plan, Role, SiteKind, TABLE};
use crate::sys::bpf::Plain;
use crate::sys::uprobes::{Links, ProbeProgram};
use crate::target::{FileKey, Module};

/// At most so many files are linked on the chance that a new process will load them.
const MOST_EXPECTED: usize = 16;
/// Each link briefly locks the processes that map its file. So in the long run only one new
/// process per interval gets links on that chance, after a burst of this long's worth.
const FORESIGHT_INTERVAL: Duration = Duration::from_millis(250);
const FORESIGHT_BURST: Duration = Duration::from_secs(16);

const NO_MAIN_THREAD: &str = "probes do not outlast a process's main thread";

/// How a process came to have a library.
#[derive(Clone, Copy)]
pub enum Cause {
    Attach,
    Fork(Time),
    Load(Time),
}

/// A file with functions to probe.
pub struct Library {
    module: Arc<Module>,
    plan: Arc<Plan>,
    /// Each with its cookie. Or why there are none.
    sites: Result<Vec<(FileOffset, u64)>, String>,
}

/// The libraries that one process has links to.
#[derive(Default)]
pub struct Probed(Vec<Linked>);

struct Linked {
    library: Arc<Library>,
    links: Links,
    /// When the links were all in place, or why they are not.
    live: Result<Time, String>,
    is_mapped: bool,
    gap: Option<Gap>,
}

impl Probed {
    pub fn mapped(&self) -> Vec<Arc<Library>> {
        let mapped = self.0.iter().filter(|it| it.is_mapped);
        mapped.map(|it| it.library.clone()).collect()
    }

    pub fn unmap_all(&mut self) {
        self.0.iter_mut().for_each(|it| it.is_mapped = false);
    }
}

impl Process {
    /// The call that must precede all others of `api` was seen, so none was missed.
    pub fn opened(&mut self, api: Api, events: &mut Vec<Event>) {
        for linked in &mut self.probed.0 {
            if linked.library.plan.apis == [api] && linked.live.is_ok() && linked.gap.is_some() {
                linked.gap = None;
                linked.report(self.record.id, events);
            }
        }
    }

    /// The kernel ties links to the main thread, and may drop their breakpoints once it has ended.
    pub fn lost_main_thread(&mut self, events: &mut Vec<Event>) {
        for linked in self.probed.0.iter_mut().filter(|it| it.is_mapped) {
            linked.live = Err(NO_MAIN_THREAD.to_owned());
            linked.gap = Some(Gap::NotProbed(NO_MAIN_THREAD.to_owned()));
            linked.report(self.record.id, events);
        }
    }
}

impl Linked {
    fn report(&self, process: crate::model::ProcessId, events: &mut Vec<Event>) {
        let Library { module, plan, .. } = &*self.library;
        let path = module.path.display();
        let whole = (plan.apis.iter()).map(|&api| (api, path.to_string(), self.gap.clone()));
        let skipped = plan.skipped.iter().map(|it| {
            let function = &TABLE[it.row];
            let gap = Some(Gap::NotProbed(it.reason.clone()));
            (function.api, format!("{} in {path}", function.name), gap)
        });
        events.extend(whole.chain(skipped).map(|(api, library, gap)| {
            Event::Record(Record::Coverage(Coverage {
                process,
                api,
                library,
                gap,
            }))
        }));
    }
}

pub struct Prober {
    program: Result<Arc<ProbeProgram>, String>,
    site_table: SiteTable,
    sites_used: u32,
    /// By module.
    libraries: FxHashMap<u64, Arc<Library>>,
    /// Those that were foreseen, and those that the job has loaded.
    expected: Vec<Arc<Library>>,
    foresight_paid_until: Time,
    closer: Closer,
}

impl Prober {
    pub fn new(program: Option<io::Result<ProbeProgram>>, site_table: SiteTable) -> Prober {
        let program = program.unwrap_or_else(|| Err(io::ErrorKind::Unsupported.into()));
        Prober {
            program: (program.map(Arc::new))
                .map_err(|error| format!("the kernel refused the probe program: {error}")),
            site_table,
            sites_used: 0,
            libraries: FxHashMap::default(),
            expected: Vec::new(),
            foresight_paid_until: Time::default(),
            closer: Closer::default(),
        }
    }

    pub fn has_linked(&self) -> bool {
        !self.libraries.is_empty()
    }

    /// The library in `file`, if it is one. New processes are from now on expected to load it.
    pub fn expect(&mut self, file: &Examined) -> Option<Arc<Library>> {
        if let Some(known) = self.libraries.get(&file.module.id) {
            return Some(known.clone());
        }
        let plan = file.plan.clone()?;
        let library = Arc::new(Library {
            module: file.module.clone(),
            sites: self.enter_sites(&plan),
            plan,
        });
        self.libraries.insert(file.module.id, library.clone());
        (self.expected).retain(|it| !it.module.key.is_same_file(&file.module.key));
        // One that is being written may be written again, under a link that was made for it.
        if self.expected.len() < MOST_EXPECTED && !file.is_fresh {
            self.expected.push(library.clone());
        }
        Some(library)
    }

    fn enter_sites(&mut self, plan: &Plan) -> Result<Vec<(FileOffset, u64)>, String> {
        let mut sites = Vec::new();
        // Sites go live one by one, and a call at the last must prove that all were.
        let mut ordered = plan.sites.clone();
        ordered.sort_by_key(|it| (it.kind != SiteKind::Exit, TABLE[it.row].role == Role::Opens));
        for site in ordered {
            let SiteKind::Entry { pushed } = site.kind else {
                sites.push((site.offset, EXIT_COOKIE));
                continue;
            };
            let entry = maps::Site {
                text_before: site.offset.0.wrapping_sub(plan.text.start),
                text_length: plan.text.end.saturating_sub(plan.text.start),
                row: site.row as u32,
                pushed,
                count_only: (TABLE[site.row].role == Role::Opens).into(),
            };
            (self.site_table.set(self.sites_used, Plain(entry), 0))
                .map_err(|_| "the job has loaded too many different libraries")?;
            sites.push((site.offset, self.sites_used.into()));
            self.sites_used += 1;
        }
        Ok(sites)
    }

    /// Links a new process to the libraries that it has `inherited`, and to the expected ones.
    pub fn begin(
        &mut self,
        process: &mut Process,
        inherited: Vec<Arc<Library>>,
        errands: &mut Errands,
        events: &mut Vec<Event>,
    ) {
        let start = process.record.start;
        for library in inherited {
            self.has(process, &library, Cause::Fork(start), errands, events);
        }
        // Single links take too long to close to make them on a chance, for all but the first.
        let is_cheap = self.program.as_ref().is_ok_and(|it| it.is_multi());
        if process.held || is_cheap && self.foresight_paid_until < start + FORESIGHT_BURST {
            self.foresight_paid_until = self.foresight_paid_until.max(start) + FORESIGHT_INTERVAL;
            for library in self.expected.clone() {
                self.link(process, &library, errands);
            }
        }
    }

    pub fn mapped(
        &mut self,
        process: &mut Process,
        file: &Examined,
        cause: Cause,
        errands: &mut Errands,
        events: &mut Vec<Event>,
    ) {
        // Sites that were chosen before the file was overwritten mean nothing in it now.
        let is_outdated = |it: &mut Linked| {
            let key = it.library.module.key;
            key != file.module.key && key.is_same_file(&file.module.key)
        };
        let outdated = process.probed.0.extract_if(.., is_outdated);
        self.closer.close(outdated.flat_map(|it| it.links));
        if let Some(library) = self.expect(file) {
            self.has(process, &library, cause, errands, events);
        }
    }

    /// Makes anew the links of a process, which ceased to work at `time`.
    pub fn relink(
        &mut self,
        process: &mut Process,
        time: Time,
        errands: &mut Errands,
        events: &mut Vec<Event>,
    ) {
        let mapped = process.probed.mapped();
        self.end(process);
        process.probed = Probed::default();
        for library in mapped {
            self.has(process, &library, Cause::Load(time), errands, events);
        }
    }

    pub fn end(&mut self, process: &mut Process) {
        let all = process.probed.0.iter_mut();
        self.closer.close(all.flat_map(|it| it.links.drain(..)));
    }

    /// The process has the library mapped.
    fn has(
        &mut self,
        process: &mut Process,
        library: &Arc<Library>,
        cause: Cause,
        errands: &mut Errands,
        events: &mut Vec<Event>,
    ) {
        let id = process.record.id;
        let has_leader = process.any_thread() == Tid(process.record.pid.0);
        let linked = self.link(process, library, errands);
        if std::mem::replace(&mut linked.is_mapped, true) {
            return;
        }
        if !has_leader {
            linked.live = Err(NO_MAIN_THREAD.to_owned());
        }
        let gap = match (&linked.live, cause) {
            (Err(reason), _) => Some(Gap::NotProbed(reason.clone())),
            (Ok(_), Cause::Attach) => Some(Gap::Attach),
            (Ok(live), Cause::Fork(time)) => Some(Gap::Fork(live.since(time))),
            (Ok(live), Cause::Load(time)) => (*live > time).then(|| Gap::Load(live.since(time))),
        };
        linked.gap = gap.or(linked.gap.take());
        linked.report(id, events);
    }

    fn link<'a>(
        &self,
        process: &'a mut Process,
        library: &Arc<Library>,
        errands: &mut Errands,
    ) -> &'a mut Linked {
        let all = &mut process.probed.0;
        if let Some(index) = all.iter().position(|it| Arc::ptr_eq(&it.library, library)) {
            return &mut all[index];
        }
        let (program, asked, pid) = (self.program.clone(), library.clone(), process.record.pid);
        let link = move || {
            let (module, sites) = (&asked.module, asked.sites.as_ref()?);
            if FileKey::of(&module.file) != Some(module.key) {
                return Err("the file has been overwritten".to_owned());
            }
            if sites.is_empty() {
                return Ok((Links::new(), Time::default()));
            }
            match program?.link(&module.file, sites, pid) {
                Ok(links) => Ok((links, Time::now())),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                    Err("the process ended before its probes were set".to_owned())
                }
                Err(error) => Err(format!("the kernel refused the probes: {error}")),
            }
        };
        let made = errands.run(process.record.id, Errands::LONG, link);
        let (links, live) = match made.unwrap_or_else(|| Err("the process was stuck".to_owned())) {
            Ok((links, live)) => (links, Ok(live)),
            Err(reason) => (Links::new(), Err(reason)),
        };
        log::debug!(
            "probes of {} in {pid}: {live:?}",
            library.module.path.display()
        );
        all.push_mut(Linked {
            library: library.clone(),
            links,
            live,
            is_mapped: false,
            gap: None,
        })
    }
}
