//! The files that the job maps, each opened and examined once for all its processes.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Api, Tid, Time};
use crate::probes::{self, Plan};
use crate::target::{Backing, FileKey, MappedRange, Module, open_regular};

#[derive(Clone)]
pub struct Examined {
    pub module: Arc<Module>,
    /// If it has functions to probe.
    pub plan: Option<Arc<Plan>>,
    /// Whether it was written after the capture began.
    pub is_fresh: bool,
}

/// Shared with the threads that run errands, since opening a file can hang.
pub struct Files {
    apis: Vec<Api>,
    vdso: Option<Arc<Module>>,
    started: SystemTime,
    /// Each with when a process was last seen to have it.
    known: Mutex<Known>,
}

type Known = FxHashMap<FileKey, (Examined, Time)>;

impl Files {
    /// How long a file stays open for processes to come.
    const SPARE_FOR: Duration = Duration::from_secs(5);
    const LARGEST_COPY: usize = 32 << 20;

    pub fn new(apis: Vec<Api>) -> Files {
        Files {
            apis,
            vdso: Module::vdso().map(Arc::new),
            started: SystemTime::now(),
            known: Mutex::default(),
        }
    }

    /// What `thread`'s process has mapped there, if that is an ELF file.
    pub fn mapped(&self, range: &MappedRange, thread: Tid) -> io::Result<Option<Examined>> {
        Ok(match &range.backing {
            Backing::File { path, .. } => {
                let root = format!("/proc/{thread}/root");
                self.examine(range.open(thread)?, path, Path::new(&root))
            }
            Backing::Vdso => (self.vdso.clone()).map(|module| Examined {
                module,
                plan: None,
                is_fresh: false,
            }),
            Backing::Anonymous => None,
        })
    }

    pub fn at_path(&self, path: &Path) -> Option<Examined> {
        self.examine(open_regular(path).ok()?, path, Path::new("/"))
    }

    /// Closes the files that have not been among the modules `in_use` for a while.
    pub fn trim(&self, in_use: &FxHashSet<u64>) {
        let now = Time::now();
        self.known().retain(|_, (file, used)| {
            if file.plan.is_some() || in_use.contains(&file.module.id) {
                *used = now;
            }
            now.since(*used) < Self::SPARE_FOR
        });
    }

    fn examine(&self, file: File, path: &Path, root: &Path) -> Option<Examined> {
        let key = FileKey::of(&file)?;
        if let Some((known, used)) = self.known().get_mut(&key) {
            *used = Time::now();
            return Some(known.clone());
        }
        let mut handle = OpenOptions::new();
        let root = handle.read(true).custom_flags(libc::O_PATH).open(root);
        let mut module = Module::new(file, path.to_owned(), root.ok())?;
        let plan = probes::plan(module.bytes(), &self.apis).map(Arc::new);
        // What a job has built it may soon overwrite or remove, and on NFS a folder cannot be
        // removed while a file in it is open.
        let is_fresh = key.is_modified_since(self.started);
        if is_fresh && plan.is_none() && module.bytes().len() <= Self::LARGEST_COPY {
            module = module.detached()?;
        }
        let examined = Examined {
            module: Arc::new(module),
            plan,
            is_fresh,
        };
        let mut known = self.known();
        Some(
            known
                .entry(key)
                .or_insert((examined, Time::now()))
                .0
                .clone(),
        )
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
