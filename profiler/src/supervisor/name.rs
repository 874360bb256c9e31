//! The name of a recording.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, process};

use super::Error;

/// A launcher's own variable comes before that of the scheduler, which may have started only the
/// launcher. torchrun's `RANK` is last, as the name is common.
const RANK: &[&str] = &[
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
    "RANK",
];
const JOB: &[&str] = &[
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "FLUX_JOB_ID",
    "JOB_ID",
];

/// What the placeholders of a name stand for.
pub struct Surroundings<'a> {
    host: OsString,
    pid: u32,
    variable: &'a dyn Fn(&str) -> Option<OsString>,
}

impl Surroundings<'_> {
    pub fn of_this_process() -> Surroundings<'static> {
        Surroundings {
            host: nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into()),
            pid: process::id(),
            variable: &|name| env::var_os(name),
        }
    }

    fn first_of(&self, names: &[&str]) -> Option<OsString> {
        let mut values = names.iter().filter_map(|name| (self.variable)(name));
        values.find(|value| !value.is_empty())
    }

    fn rank(&self) -> Option<OsString> {
        // Under srun, torchrun's workers all inherit the rank of their node's task.
        let by_torchrun = self.first_of(&["TORCHELASTIC_RUN_ID"]).is_some();
        self.first_of(if by_torchrun { &["RANK"] } else { RANK })
    }

    /// A name that no other xprof picks at the same time, on this host or another.
    pub fn default_name(&self, now: SystemTime, attempt: u32) -> PathBuf {
        let mut time = humantime::format_rfc3339_seconds(now).to_string();
        time.retain(|c| c != '-' && c != ':');
        let host = self.host.to_string_lossy();
        let host = host.split('.').next().unwrap_or_default().replace('/', "_");
        let again = match attempt {
            0 => String::new(),
            _ => format!("-{attempt}"),
        };
        format!("xprof-{time}-{host}-{}{again}.xprof", self.pid).into()
    }
}

/// A path with the placeholders `%h`, `%p`, `%r`, `%j` and `%%`.
#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Copy, Debug)]
enum Part {
    Byte(u8),
    Host,
    Pid,
    Rank,
    Job,
}

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("the name is empty")]
    Empty,
    #[error("a recording is not written to standard output; name a file")]
    Dash,
    #[error("after % must come h (host), p (pid), r (rank), j (job id) or %")]
    Placeholder,
}

impl Template {
    pub fn parse(text: &OsStr) -> Result<Template, TemplateError> {
        let mut bytes = match text.as_bytes() {
            b"" => return Err(TemplateError::Empty),
            b"-" => return Err(TemplateError::Dash),
            bytes => bytes.iter(),
        };
        let mut parts = Vec::new();
        while let Some(&byte) = bytes.next() {
            parts.push(match byte {
                b'%' => match bytes.next() {
                    Some(b'h') => Part::Host,
                    Some(b'p') => Part::Pid,
                    Some(b'r') => Part::Rank,
                    Some(b'j') => Part::Job,
                    Some(b'%') => Part::Byte(b'%'),
                    _ => return Err(TemplateError::Placeholder),
                },
                _ => Part::Byte(byte),
            });
        }
        Ok(Template(parts))
    }

    pub(super) fn expand(&self, around: &Surroundings) -> Result<PathBuf, Error> {
        let missing = |letter, variables| Error::NoValue { letter, variables };
        let mut path = Vec::new();
        for part in &self.0 {
            let value = match *part {
                Part::Byte(byte) => {
                    path.push(byte);
                    continue;
                }
                Part::Host => around.host.clone(),
                Part::Pid => around.pid.to_string().into(),
                Part::Rank => around.rank().ok_or(missing('r', RANK))?,
                Part::Job => around.first_of(JOB).ok_or(missing('j', JOB))?,
            };
            let bytes = value.as_bytes().iter();
            path.extend(bytes.map(|&byte| if byte == b'/' { b'_' } else { byte }));
        }
        Ok(OsString::from_vec(path).into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn with<T>(variables: &[(&str, &str)], body: impl Fn(&Surroundings) -> T) -> T {
        body(&Surroundings {
            host: "n1.cluster".into(),
            pid: 41,
            variable: &|name| Some(variables.iter().find(|(key, _)| *key == name)?.1.into()),
        })
    }

    fn expand(template: &str, variables: &[(&str, &str)]) -> Result<String, Error> {
        let template = Template::parse(template.as_ref()).unwrap();
        with(variables, |around| template.expand(around)).map(|path| path.display().to_string())
    }

    #[test]
    fn placeholders_are_filled_and_add_no_folders() {
        let variables = [("PMI_RANK", "3"), ("PBS_JOBID", "7/a%r")];
        let name = expand("out/%j-%h-%p-%r-%%r", &variables);
        assert_eq!(name.unwrap(), "out/7_a%r-n1.cluster-41-3-%r");
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let mpirun = [("SLURM_PROCID", "0"), ("OMPI_COMM_WORLD_RANK", "5")];
        assert_eq!(expand("%r", &mpirun).unwrap(), "5");
        let torchrun = [
            ("SLURM_PROCID", "0"),
            ("TORCHELASTIC_RUN_ID", "none"),
            ("RANK", "6"),
        ];
        assert_eq!(expand("%r", &torchrun).unwrap(), "6");
    }

    #[test]
    fn a_placeholder_without_a_value_is_an_error() {
        let error = expand("%j", &[("SLURM_JOB_ID", "")]).unwrap_err();
        assert!(matches!(error, Error::NoValue { letter: 'j', .. }));
        for text in ["", "-", "a%", "%x"] {
            assert!(Template::parse(text.as_ref()).is_err(), "{text}");
        }
    }

    #[test]
    fn default_names_sort_by_time() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400 + 61);
        let name = |attempt| with(&[], |around| around.default_name(now, attempt));
        assert_eq!(name(0), *"xprof-19700102T000101Z-n1-41.xprof");
        assert_eq!(name(2), *"xprof-19700102T000101Z-n1-41-2.xprof");
    }
}
