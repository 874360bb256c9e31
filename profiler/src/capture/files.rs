//! The files that the job maps, each opened and examined once for all its processes.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Api, Tid};
use crate::probes::{self, Plan};
use crate::target::{Backing, FileKey, MappedRange, Module, open_regular};

#[derive(Clone)]
pub struct Examined {
    pub module: Arc<Module>,
    /// If it has functions to probe.
    pub plan: Option<Arc<Plan>>,
}

/// Shared with the threads that run errands, since opening a file can hang.
pub struct Files {
    apis: Vec<Api>,
    vdso: Option<Arc<Module>>,
    known: Mutex<FxHashMap<FileKey, Examined>>,
}

impl Files {
    /// How many are kept open for processes to come.
    const SPARE: usize = 256;

    pub fn new(apis: Vec<Api>) -> Files {
        Files {
            apis,
            vdso: Module::vdso().map(Arc::new),
            known: Mutex::default(),
        }
    }

    /// What `thread`'s process has mapped there.
    pub fn mapped(&self, range: &MappedRange, thread: Tid) -> Option<Examined> {
        match &range.backing {
            Backing::File { path, .. } => {
                let root = format!("/proc/{thread}/root");
                self.examine(range.open(thread)?, path, Path::new(&root))
            }
            Backing::Vdso => (self.vdso.clone()).map(|module| Examined { module, plan: None }),
            Backing::Anonymous => None,
        }
    }

    pub fn at_path(&self, path: &Path) -> Option<Examined> {
        self.examine(open_regular(path).ok()?, path, Path::new("/"))
    }

    /// Closes files that are not among the modules `in_use`, if there are many.
    pub fn trim(&self, in_use: impl FnOnce() -> FxHashSet<u64>) {
        let mut known = self.known();
        if known.len() > Self::SPARE {
            let in_use = in_use();
            if known.len() > in_use.len() + Self::SPARE {
                known.retain(|_, it| it.plan.is_some() || in_use.contains(&it.module.id));
            }
        }
    }

    fn examine(&self, file: File, path: &Path, root: &Path) -> Option<Examined> {
        let key = FileKey::of(&file)?;
        if let Some(known) = self.known().get(&key) {
            return Some(known.clone());
        }
        let mut handle = OpenOptions::new();
        let root = handle.read(true).custom_flags(libc::O_PATH).open(root);
        let module = Module::new(file, path.to_owned(), root.ok())?;
        let plan = probes::plan(module.bytes(), &self.apis).map(Arc::new);
        let module = Arc::new(module);
        let mut known = self.known();
        Some(
            known
                .entry(key)
                .or_insert(Examined { module, plan })
                .clone(),
        )
    }

    fn known(&self) -> MutexGuard<'_, FxHashMap<FileKey, Examined>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
