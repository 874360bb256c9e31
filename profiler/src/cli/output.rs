//! Writes a result to standard output or a file, and harms nothing that is already there.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Failure;
use crate::recording;

pub enum Output {
    Stdout,
    /// A pipe or a device.
    Stream {
        file: File,
        path: PathBuf,
    },
    /// A file, which takes the place of `path` only once it is whole.
    File {
        draft: NamedTempFile,
        path: PathBuf,
    },
}

impl Output {
    /// Makes sure that `path` can be written and is no recording, nor any of `inputs`.
    pub fn open<'a>(
        path: Option<&Path>,
        mut inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Output, Failure> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Output::Stdout);
        };
        let failed = |error| failure(path, &error);
        let existing = match fs::metadata(path) {
            Ok(existing) => existing,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Output::draft(path.to_owned()).map_err(failed);
            }
            Err(error) => return Err(failed(error)),
        };
        let is_same = |other: io::Result<Metadata>| {
            other.is_ok_and(|other| (other.dev(), other.ino()) == (existing.dev(), existing.ino()))
        };
        if existing.is_file()
            && (inputs.any(|input| is_same(fs::metadata(input)))
                || File::open(path).is_ok_and(recording::is_recording))
        {
            return Err(Failure::new(
                format!(
                    "{} is a recording, and would be overwritten",
                    path.display()
                ),
                "give -o another name",
            ));
        }
        // As with /dev/stdout, which may stand for a file that is being appended to.
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        if is_same(stdout.and_then(|stdout| File::from(stdout).metadata())) {
            return Ok(Output::Stdout);
        }
        // A rename alone would replace even a file that is protected from writing.
        let file = OpenOptions::new().write(true).open(path).map_err(failed)?;
        if !existing.is_file() {
            let path = path.to_owned();
            return Ok(Output::Stream { file, path });
        }
        let output = fs::canonicalize(path)
            .and_then(Output::draft)
            .map_err(failed)?;
        if let Output::File { draft, .. } = &output {
            // Some file systems have no permissions to keep.
            let _ = draft.as_file().set_permissions(existing.permissions());
        }
        Ok(output)
    }

    fn draft(path: PathBuf) -> io::Result<Output> {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        let draft = tempfile::Builder::new()
            .prefix(".xprof-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder.unwrap_or(Path::new(".")))
            // The name of the draft would only confuse.
            .map_err(|error| io::Error::from(error.kind()))?;
        Ok(Output::File { draft, path })
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Output::Stdout => io::stdout().is_terminal(),
            Output::Stream { file, .. } => file.is_terminal(),
            Output::File { .. } => false,
        }
    }

    /// Writes what `content` writes. A reader that has seen enough, such as `head`, is no failure.
    pub fn write(
        self,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            content(&mut out)?;
            out.flush()
        };
        let (result, path) = match self {
            Output::Stdout => (buffered(&mut io::stdout().lock()), "standard output".into()),
            Output::Stream { mut file, path } => (buffered(&mut file), path),
            Output::File { mut draft, path } => {
                let result = buffered(draft.as_file_mut())
                    // NFS tells of a full disk only now.
                    .and_then(|()| draft.as_file().sync_data())
                    .and_then(|()| {
                        draft
                            .persist(&path)
                            .map(drop)
                            .map_err(|failed| failed.error)
                    });
                (result, path)
            }
        };
        match result {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(failure(&path, &error)),
            _ => Ok(()),
        }
    }
}

fn failure(path: &Path, error: &io::Error) -> Failure {
    let (cause, fix) = match error.kind() {
        ErrorKind::NotFound => (
            "its folder does not exist".to_owned(),
            "create the folder first",
        ),
        ErrorKind::IsADirectory => ("it is a folder".to_owned(), "name a file"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (
            error.to_string(),
            "free some space, or write to another disk",
        ),
        _ => (error.to_string(), "write to another place"),
    };
    Failure::new(format!("cannot write {}: {cause}", path.display()), fix)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::recording::fixture;

    fn write(path: &Path, input: &Path, fail: Option<ErrorKind>) -> Result<(), String> {
        let content = |out: &mut dyn Write| {
            out.write_all(b"new")?;
            fail.map_or(Ok(()), |kind| Err(kind.into()))
        };
        Output::open(Some(path), [input].into_iter())
            .and_then(|output| output.write(content))
            .map_err(|failure| failure.to_string())
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let error = write(&path, Path::new("in"), Some(ErrorKind::StorageFull)).unwrap_err();
        assert!(error.contains("free some space"), "{error}");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_file_is_replaced_through_its_link_and_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let [path, link] = ["out", "link"].map(|name| folder.path().join(name));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        symlink(&path, &link).unwrap();
        write(&link, Path::new("in"), None).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
        assert!(link.is_symlink());
    }

    #[test]
    fn no_input_and_no_other_recording_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let [input, link, other] = ["in", "link", "other"].map(|name| folder.path().join(name));
        fs::write(&input, "damaged").unwrap();
        fs::hard_link(&input, &link).unwrap();
        fs::write(&other, fixture::training().bytes()).unwrap();
        for path in [&input, &link, &other] {
            let before = fs::read(path).unwrap();
            assert!(
                write(path, &input, None)
                    .unwrap_err()
                    .contains("is a recording")
            );
            assert_eq!(fs::read(path).unwrap(), before);
        }
    }

    #[test]
    fn a_bad_place_is_named_with_its_cause() {
        let folder = tempfile::tempdir().unwrap();
        let error = |path: &Path| write(path, Path::new("in"), None).unwrap_err();
        assert!(error(folder.path()).contains("it is a folder"));
        assert!(error(&folder.path().join("no/out")).contains("its folder does not exist"));
    }

    #[test]
    fn a_closed_pipe_is_no_failure() {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = Output::Stream {
            file: File::from(std::os::fd::OwnedFd::from(writer)),
            path: "pipe".into(),
        };
        output.write(|out| out.write_all(&[0; 1 << 20])).unwrap();
    }
}
