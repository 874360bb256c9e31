//! The libraries that a program is likely to map, found without running anything.
//!
//! Probes that are set before the exec miss no call. But each link takes tens of milliseconds to
//! close, so of each kind of library this gives only the one that the loader would come to first.
//! Names are hints here: [`plan`](super::plan()) decides what a file is.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use rustc_hash::FxHashSet;

use super::cpu;
use super::symtab::StaticMpi;
use super::table::TABLE;
use crate::model::Api;
use crate::sys;
use crate::target::elf::Elf;

/// How many files of the program's dependencies are opened.
const MOST_FILES: usize = 512;

/// How the names begin under which programs `dlopen` each kind of library.
const SONAMES: [(Api, &str); 4] = [
    (Api::Cuda, "libcuda.so.1"),
    (Api::Cupti, "libcupti.so."),
    (Api::Mpi, "libmpi.so."),
    (Api::Mpi, "libmpich.so."),
];

/// The canonical paths of the files worth probing before `program` is run in this environment.
pub fn foresee(program: &OsStr, apis: &[Api]) -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).unwrap_or_default();
    let mut system = Vec::new();
    read_configuration(Path::new("/etc/ld.so.conf"), 0, &mut system);
    system.extend(cpu::SYSTEM_FOLDERS.map(PathBuf::from));
    let loader = Loader {
        path: env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into()),
        library_path: variable("LD_LIBRARY_PATH"),
        preload: variable("LD_PRELOAD"),
        system,
    };
    loader.foresee(program, apis)
}

/// What decides where a program and its libraries are found.
pub(super) struct Loader {
    pub path: OsString,
    pub library_path: OsString,
    pub preload: OsString,
    pub system: Vec<PathBuf>,
}

/// What one file asks of the loader, and what it offers.
#[derive(Default)]
struct Object {
    path: PathBuf,
    needed: Vec<OsString>,
    /// Its own `DT_RPATH`, then that of the files through which it came to be loaded.
    rpath: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
    /// Those of the wanted APIs of which it defines a function.
    apis: Vec<Api>,
}

impl Loader {
    pub fn foresee(&self, program: &OsStr, apis: &[Api]) -> Vec<PathBuf> {
        if apis.is_empty() {
            return Vec::new();
        }
        let named = self.find_program(program).unwrap_or_default();
        let program = named.canonicalize().unwrap_or_default();
        let mut main = Object::read(&program, &[], apis).unwrap_or_default();
        let preloaded = split(&self.preload, b": ").filter(|name| !name.is_empty());
        main.needed.splice(..0, preloaded.map(OsStr::to_owned));

        // An environment keeps its libraries beside its programs, which in a venv are links.
        let mut folders = self.folders(&main);
        let beside = [&named, &program].map(|it| Some(it.parent()?.join("../lib")));
        let before_system = folders.len() - self.system.len();
        folders.splice(before_system..before_system, beside.into_iter().flatten());

        let mut found = self.closure(main, apis);
        let mut missing = apis.to_vec();
        missing.retain(|api| !found.iter().any(|it| it.apis.contains(api)));
        let mut listed = FxHashSet::default();
        for folder in folders.iter().filter_map(|it| it.canonicalize().ok()) {
            if !missing.is_empty() && listed.insert(folder.clone()) {
                let libraries = usual_libraries(&folder, &missing);
                missing.retain(|api| !libraries.iter().any(|it| it.apis.contains(api)));
                found.extend(libraries);
            }
        }

        let mut seen = FxHashSet::default();
        (found.iter())
            .filter_map(|object| object.path.canonicalize().ok())
            .filter(|path| seen.insert(path.clone()))
            .collect()
    }

    fn find_program(&self, program: &OsStr) -> Option<PathBuf> {
        if program.as_bytes().contains(&b'/') {
            return Some(program.into());
        }
        let can_run = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
        env::split_paths(&self.path)
            .map(|folder| folder.join(program))
            .find(|path| path.metadata().is_ok_and(can_run))
    }

    /// Where the loader looks for what `object` needs, in order.
    fn folders(&self, object: &Object) -> Vec<PathBuf> {
        let rpath = object.rpath.iter().filter(|_| object.runpath.is_empty());
        let variable = split(&self.library_path, b":;").filter(|_| !self.library_path.is_empty());
        (rpath.cloned())
            .chain(variable.map(|folder| Path::new(".").join(folder)))
            .chain(object.runpath.iter().chain(&self.system).cloned())
            .collect()
    }

    /// Those of `main` and of the files loaded with it that define a wanted function.
    fn closure(&self, main: Object, apis: &[Api]) -> Vec<Object> {
        let mut names = FxHashSet::default();
        let mut pending = VecDeque::from([main]);
        let mut found = Vec::new();
        while let Some(object) = pending.pop_front() {
            let folders = self.folders(&object);
            for name in &object.needed {
                if names.len() == MOST_FILES || !names.insert(name.clone()) {
                    continue;
                }
                let read = |path: &Path| Object::read(path, &object.rpath, apis);
                pending.extend(match name.as_bytes().contains(&b'/') {
                    true => read(Path::new(name)),
                    false => folders.iter().find_map(|folder| read(&folder.join(name))),
                });
            }
            if !object.apis.is_empty() {
                found.push(object);
            }
        }
        found
    }
}

impl Object {
    /// `None` unless `path` is a program or library for this CPU.
    fn read(path: &Path, inherited: &[PathBuf], apis: &[Api]) -> Option<Object> {
        // Opening a pipe would block.
        path.metadata().ok().filter(fs::Metadata::is_file)?;
        let bytes = sys::map_file(&fs::File::open(path).ok()?).ok()?;
        let file = Elf::parse(&bytes)?;
        let origin = path.parent()?;
        let folders = |tag| -> Vec<PathBuf> {
            let lists = file.strings(tag).map(OsStr::from_bytes);
            let entries = lists.flat_map(|list| split(list, b":"));
            entries.map(|entry| expand(entry, origin)).collect()
        };
        let linked_in = (file.is_program() && apis.contains(&Api::Mpi))
            .then(|| StaticMpi::read(&file))
            .flatten();
        let defines = |name: &&str| {
            !file.exports(name).is_empty() || linked_in.iter().any(|it| it.get(name).is_some())
        };
        let offers = |api: &Api| {
            (TABLE.iter()).any(|row| row.api == *api && row.symbols.iter().any(defines))
        };
        let needed = file.strings(DT_NEEDED).map(OsStr::from_bytes);
        Some(Object {
            path: path.to_owned(),
            needed: needed.map(|name| expand(name, origin).into()).collect(),
            rpath: [&folders(DT_RPATH), inherited].concat(),
            runpath: folders(DT_RUNPATH),
            apis: apis.iter().copied().filter(offers).collect(),
        })
    }
}

/// For each of the usual names of `apis`, the library in `folder` with the highest version.
fn usual_libraries(folder: &Path, apis: &[Api]) -> Vec<Object> {
    let names = list(folder);
    let wanted = SONAMES.iter().filter(|(api, _)| apis.contains(api));
    wanted
        .filter_map(|&(api, start)| {
            let version = |name: &OsString| -> Option<u32> {
                let rest = name.to_str()?.strip_prefix(start)?;
                rest.split('.').next()?.parse().ok().or(Some(0))
            };
            let versions = names.iter().filter_map(|name| Some((version(name)?, name)));
            let (_, name) = versions.min_by_key(|&(major, name)| (!major, name.len()))?;
            Object::read(&folder.join(name), &[], &[api]).filter(|it| !it.apis.is_empty())
        })
        .collect()
}

/// The names in `folder`, in order.
fn list(folder: &Path) -> Vec<OsString> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort();
    names
}

fn split<'a>(list: &'a OsStr, separators: &'a [u8]) -> impl Iterator<Item = &'a OsStr> {
    let parts = list.as_bytes().split(|byte| separators.contains(byte));
    parts.map(OsStr::from_bytes)
}

/// `entry`, with `origin` in place of a leading `$ORIGIN`.
fn expand(entry: &OsStr, origin: &Path) -> PathBuf {
    let mut spellings = ["$ORIGIN", "${ORIGIN}"].into_iter();
    let rest = spellings.find_map(|it| Path::new(entry).strip_prefix(it).ok());
    rest.map_or_else(|| entry.into(), |rest| origin.join(rest))
}

/// Adds the folders that the `ld.so.conf` at `path` names, from which the loader's cache is made.
pub(super) fn read_configuration(path: &Path, depth: u8, folders: &mut Vec<PathBuf>) {
    for line in fs::read_to_string(path).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.starts_with('/') {
            folders.push(line.into());
        } else if let Some(pattern) = line.strip_prefix("include")
            && depth < 4
        {
            for included in matches(&path.with_file_name(pattern.trim())) {
                read_configuration(&included, depth + 1, folders);
            }
        }
    }
}

/// The files that `pattern` stands for. Its last part may hold one `*`.
fn matches(pattern: &Path) -> Vec<PathBuf> {
    let parts = pattern
        .file_name()
        .and_then(|it| it.to_str()?.split_once('*'));
    let (Some(folder), Some((start, end))) = (pattern.parent(), parts) else {
        return vec![pattern.to_owned()];
    };
    let fits = |name: &str| name.starts_with(start) && name.ends_with(end);
    let names = list(folder).into_iter();
    let names = names.filter(|name| name.to_str().is_some_and(fits));
    names.map(|name| folder.join(name)).collect()
}
