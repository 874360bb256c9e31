//! The recording's file. Until it is committed, dropping it leaves every file as it was.

use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process;
use std::time::SystemTime;

use super::Error;
use super::name::{Surroundings, Template};

/// How many taken names are passed over, and how many symbolic links are followed.
const ATTEMPTS: u32 = 1000;
const LINKS: u32 = 40;

pub struct Output {
    /// The path as the user knows it.
    path: PathBuf,
    file: Option<File>,
    undo: Undo,
}

/// How to take the output back.
enum Undo {
    /// It is a device or a pipe, or was committed.
    Nothing,
    /// The file is new.
    Remove(PathBuf),
    /// The file is a temporary that is to replace `target`, whose lock is held until then.
    Replace {
        temporary: PathBuf,
        target: PathBuf,
        _locked: File,
    },
    /// The file cannot be replaced, only overwritten. Holds its contents from when that begins.
    Restore(Option<(File, SystemTime)>),
}

/// An output that has left no trace yet, so that a signal may still end the process.
pub struct Opener {
    path: Option<PathBuf>,
    existing: Option<File>,
}

impl Output {
    /// Finds the output. For a named pipe this waits for a reader.
    pub fn opener(template: Option<&Template>) -> Result<Opener, Error> {
        let around = Surroundings::of_this_process();
        Opener::new(template.map(|name| name.expand(&around)).transpose()?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file to write to, empty.
    pub fn begin(&mut self) -> Result<BorrowedFd<'_>, Error> {
        let failed = failed(&self.path);
        let file = self.file.as_mut();
        let file = file.ok_or_else(|| failed(io::ErrorKind::NotConnected.into()))?;
        if let Undo::Restore(saved @ None) = &mut self.undo {
            *saved = Some(save(&self.path).map_err(&failed)?);
            file.set_len(0).map_err(&failed)?;
        }
        Ok(File::as_fd(file))
    }

    /// Keeps the recording. If it cannot take its name, it stays under another, which `path` gives.
    pub fn commit(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.undo, Undo::Nothing) {
            Undo::Replace {
                temporary, target, ..
            } => fs::rename(&temporary, target).inspect_err(|_| self.path = temporary),
            _ => Ok(()),
        }
    }

    /// Lets go of a committed file: its lock, or a pipe whose reader waits for the end.
    pub fn close(&mut self) {
        self.file = None;
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let undone = match (&mut self.undo, &mut self.file) {
            (Undo::Remove(path), _)
            | (
                Undo::Replace {
                    temporary: path, ..
                },
                _,
            ) => fs::remove_file(path),
            (Undo::Restore(Some((contents, modified))), Some(file)) => {
                restore(file, contents, *modified)
            }
            _ => Ok(()),
        };
        if let Err(error) = undone {
            log::warn!("cannot take back {}: {error}", self.path.display());
        }
    }
}

impl Opener {
    fn new(path: Option<PathBuf>) -> Result<Opener, Error> {
        let existing = match &path {
            Some(path) => match writing().open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                opened => Some(opened.map_err(failed(path))?),
            },
            None => None,
        };
        Ok(Opener { path, existing })
    }

    pub fn open(self) -> Result<Output, Error> {
        let Some(path) = self.path else {
            let (around, now) = (Surroundings::of_this_process(), SystemTime::now());
            let (path, created) = create_unique(|attempt| around.default_name(now, attempt));
            let file = created.map_err(failed(&path))?;
            return Ok(Output {
                undo: Undo::Remove(path.clone()),
                file: Some(file),
                path,
            });
        };
        let target = follow_links(&path);
        let (file, undo) = match self.existing {
            Some(existing) => {
                let metadata = existing.metadata().map_err(failed(&path))?;
                if !metadata.is_file() {
                    (existing, Undo::Nothing)
                } else if lock(&existing) {
                    supersede(existing, &metadata, target)
                } else {
                    return Err(Error::OutputInUse(path));
                }
            }
            None => {
                let target = target.unwrap_or_else(|| path.clone());
                match writing().create_new(true).open(&target) {
                    Ok(file) if lock(&file) => (file, Undo::Remove(target)),
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                        return Err(failed(&path)(error));
                    }
                    _ => return Err(Error::OutputInUse(path)),
                }
            }
        };
        Ok(Output {
            path,
            file: Some(file),
            undo,
        })
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::Output {
        path: path.to_owned(),
        source,
    }
}

fn writing() -> OpenOptions {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NOCTTY);
    options
}

/// Keeps two ranks from writing to one name. Passes on a file system that has no locks.
fn lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// Creates the first of the names that is free.
fn create_unique(name: impl Fn(u32) -> PathBuf) -> (PathBuf, io::Result<File>) {
    let mut attempt = 0;
    loop {
        let path = name(attempt);
        match writing().create_new(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && attempt < ATTEMPTS => {
                attempt += 1;
            }
            created => {
                let _ = created.as_ref().map(lock);
                return (path, created);
            }
        }
    }
}

/// Where `path` leads, whether or not a file is there. `None` if it names an open descriptor, as
/// `/dev/stdout` does: then that very file is meant, and not its name.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..LINKS {
        let Ok(next) = fs::read_link(&path) else {
            break;
        };
        path.pop();
        if fs::canonicalize(&path).is_ok_and(|folder| folder.starts_with("/proc")) {
            return None;
        }
        path.push(next);
    }
    Some(path)
}

/// The file to write in place of `existing`: a twin beside it where one can be made, else itself.
fn supersede(existing: File, metadata: &Metadata, target: Option<PathBuf>) -> (File, Undo) {
    if let Some(target) = target.filter(|_| metadata.nlink() == 1) {
        let name = |attempt| target.with_file_name(format!(".xprof-{}-{attempt}", process::id()));
        if let (temporary, Ok(file)) = create_unique(name) {
            if make_twin(&file, metadata).unwrap_or(false) {
                let undo = Undo::Replace {
                    temporary,
                    target,
                    _locked: existing,
                };
                return (file, undo);
            }
            let _ = fs::remove_file(temporary);
        }
    }
    (existing, Undo::Restore(None))
}

/// Gives `file` the owner and mode of `model`. Says whether it is on the same file system, which a
/// file mounted into a container is not.
fn make_twin(file: &File, model: &Metadata) -> io::Result<bool> {
    let own = file.metadata()?;
    if (own.uid(), own.gid()) != (model.uid(), model.gid()) {
        fchown(file, Some(model.uid()), Some(model.gid()))?;
    }
    file.set_permissions(model.permissions())?;
    Ok(own.dev() == model.dev())
}

fn save(path: &Path) -> io::Result<(File, SystemTime)> {
    let mut contents = tempfile::tempfile()?;
    let mut original = File::open(path)?;
    io::copy(&mut original, &mut contents)?;
    Ok((contents, original.metadata()?.modified()?))
}

fn restore(file: &mut File, contents: &mut File, modified: SystemTime) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    contents.rewind()?;
    io::copy(contents, file)?;
    // Only the owner may set the time.
    let _ = file.set_modified(modified);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn open(path: &Path) -> Result<Output, Error> {
        Opener::new(Some(path.to_owned()))?.open()
    }

    /// Writes "new" to the output, and commits it or not.
    fn run(path: &Path, starts: bool) {
        let mut output = open(path).unwrap();
        let mut file = File::from(output.begin().unwrap().try_clone_to_owned().unwrap());
        file.write_all(b"new").unwrap();
        if starts {
            output.commit().unwrap();
        }
    }

    fn contents(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap().map(|entry| {
            let entry = entry.unwrap();
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            format!("{}={text}", entry.file_name().display())
        });
        let mut entries: Vec<String> = entries.collect();
        entries.sort();
        entries
    }

    #[test]
    fn a_new_file_stays_only_if_the_run_starts() {
        let folder = tempfile::tempdir().unwrap();
        run(&folder.path().join("a"), false);
        run(&folder.path().join("b"), true);
        assert_eq!(contents(folder.path()), ["b=new"]);
    }

    #[test]
    fn an_existing_file_is_replaced_only_if_the_run_starts_and_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "the old one").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        run(&path, false);
        assert_eq!(contents(folder.path()), ["a=the old one"]);
        run(&path, true);
        assert_eq!(contents(folder.path()), ["a=new"]);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_symbolic_link_is_written_through_even_if_it_dangles() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("real", &link).unwrap();
        run(&link, false);
        assert_eq!(contents(folder.path()), ["link="]);
        for _ in 0..2 {
            run(&link, true);
            assert_eq!(contents(folder.path()), ["link=new", "real=new"]);
            assert!(link.is_symlink());
        }
    }

    #[test]
    fn a_file_with_two_names_is_overwritten_or_restored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "the old one").unwrap();
        fs::hard_link(&path, folder.path().join("b")).unwrap();
        run(&path, false);
        assert_eq!(contents(folder.path()), ["a=the old one", "b=the old one"]);
        run(&path, true);
        assert_eq!(contents(folder.path()), ["a=new", "b=new"]);
    }

    #[test]
    fn an_open_descriptor_gets_the_recording_itself() {
        let file = tempfile::NamedTempFile::new().unwrap();
        run(format!("/dev/fd/{}", file.as_raw_fd()).as_ref(), true);
        assert_eq!(io::read_to_string(file).unwrap(), "new");
    }

    #[test]
    fn a_second_writer_of_one_name_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        for _new_then_existing in 0..2 {
            let mut first = open(&path).unwrap();
            assert!(matches!(open(&path), Err(Error::OutputInUse(_))));
            first.commit().unwrap();
            assert!(matches!(open(&path), Err(Error::OutputInUse(_))));
        }
    }
}
