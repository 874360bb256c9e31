//! From the paths that a user names to one profile.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::profile::{Problem, Profile, Warning};
use crate::recording::{ReadError, Reader};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{} {error}", path.display())]
    File { path: PathBuf, error: ReadError },
    #[error("the folder {} holds no file that ends in .xprof", .0.display())]
    EmptyFolder(PathBuf),
}

/// A file that should be a recording.
#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    /// It was found in a folder, and not named itself.
    found: bool,
}

/// The files that `paths` stand for, each once.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Input>, LoadError> {
    let mut inputs = Vec::new();
    let mut seen = HashSet::new();
    for path in paths {
        let failed = |error: io::Error| LoadError::File {
            path: path.clone(),
            error: error.into(),
        };
        let found = fs::metadata(path).map_err(failed)?.is_dir();
        let files = if found {
            recordings_in(path).map_err(failed)?
        } else {
            vec![path.clone()]
        };
        if files.is_empty() {
            return Err(LoadError::EmptyFolder(path.clone()));
        }
        for path in files {
            if fs::metadata(&path).map_or(true, |file| seen.insert((file.dev(), file.ino()))) {
                inputs.push(Input { path, found });
            }
        }
    }
    Ok(inputs)
}

fn recordings_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // Opening a FIFO would hang. A broken link stays, to be warned of.
        let special = fs::metadata(&path).is_ok_and(|file| !file.is_file());
        if path.extension().is_some_and(|end| end == "xprof") && !special {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Sums `inputs`. One bad file in a folder, such as that of a rank which died at its start, only
/// draws a warning.
pub fn load(inputs: &[Input]) -> Result<Profile, LoadError> {
    let mut profile = Profile::default();
    let mut bad = Vec::new();
    for Input { path, found } in inputs {
        let reader = File::open(path)
            .map_err(ReadError::from)
            .and_then(Reader::new);
        if let Err(error) = reader.and_then(|reader| profile.add(path, reader)) {
            let path = path.clone();
            if !found {
                return Err(LoadError::File { path, error });
            }
            bad.push((path, error));
        }
    }
    for (path, error) in bad {
        if profile.sources.is_empty() {
            return Err(LoadError::File { path, error });
        }
        let problem = Problem::Unreadable(error);
        profile.warnings.push(Warning { path, problem });
    }
    Ok(profile)
}
