//! The arguments that say which recordings to read, and which processes in them.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::Failure;
use crate::analysis::{self, LoadError, Profile, UnknownPid};
use crate::model::Pid;
use crate::recording::ReadError;
use crate::views::listed;

#[derive(clap::Args)]
pub struct Input {
    /// Only the process with this pid; may be repeated
    #[arg(long, value_name = "N", display_order = 50)]
    pid: Vec<u32>,

    /// Only the process with this rank
    #[arg(long, value_name = "N", display_order = 51, conflicts_with = "pid")]
    rank: Option<u32>,

    /// Recordings, or folders of them; several are combined
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
}

impl Input {
    /// The files that the arguments stand for.
    pub fn files(&self) -> Result<Vec<analysis::Input>, Failure> {
        analysis::find(&self.recordings).map_err(explain)
    }

    pub fn load(&self, files: &[analysis::Input]) -> Result<Profile, Failure> {
        let mut profile = analysis::load(files).map_err(explain)?;
        if let Some(rank) = self.rank {
            return Err(Failure::new(
                format!("no process has rank {rank}, as the recording holds no ranks"),
                "choose a process with --pid",
            ));
        }
        if !self.pid.is_empty() {
            let pids: Vec<Pid> = self.pid.iter().copied().map(Pid).collect();
            profile
                .select(&pids)
                .map_err(|UnknownPid { pid, present }| {
                    let fix = if present.is_empty() {
                        "leave out --pid, as it names no process at all".to_owned()
                    } else {
                        format!("choose one of {}", listed(present, 20))
                    };
                    Failure::new(format!("the recording has no process with pid {pid}"), fix)
                })?;
        }
        Ok(profile)
    }
}

fn explain(error: LoadError) -> Failure {
    const NAME_ONE: &str =
        "name a file that `xprof record` or `xprof attach` wrote, or a folder of them";
    let fix = match &error {
        LoadError::EmptyFolder(_) => NAME_ONE,
        LoadError::File { error, .. } => match error {
            ReadError::Io(error) if error.kind() == ErrorKind::PermissionDenied => {
                "ask its owner for the right to read it"
            }
            ReadError::Io(_) | ReadError::NotARecording => NAME_ONE,
            ReadError::Version(_) => "open it with the xprof that wrote it, or a newer one",
            ReadError::Empty | ReadError::NoWholeChunk | ReadError::Implausible => {
                "copy it again, or record the job again"
            }
        },
    };
    Failure::new(error, fix)
}
