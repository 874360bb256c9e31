//! The options that `record` and `attach` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::failure::Failure;
use crate::model::Api;
use crate::supervisor::{Invoker, Request, Template};

#[derive(clap::Args)]
pub struct CaptureOptions {
    /// The recording; %h is the host, %p xprof's pid, %r the rank, %j the job id [default: a new
    /// name ending in .xprof]
    #[arg(short, long, value_name = "FILE",
          value_parser = OsStringValueParser::new().try_map(|text: OsString| Template::parse(&text)))]
    output: Option<Template>,

    /// Samples per second and thread
    #[arg(short, long, value_name = "HZ", default_value_t = 99, allow_negative_numbers = true,
          value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,

    /// Stop recording after this long, such as 30, 2.5, 30s or 5m; the job runs on
    #[arg(short, long, value_parser = parse_duration, allow_negative_numbers = true)]
    duration: Option<Duration>,

    /// How to take samples
    #[arg(long, value_enum, default_value_t = Backend::Auto)]
    backend: Backend,

    /// Run only the capture through sudo; the job keeps its user and environment
    #[arg(long)]
    sudo: bool,

    /// Whose calls to count and time: any of cuda,cupti,nccl,hip,mpi, or all, or none
    #[arg(long, value_name = "LIST", default_value = "all", value_parser = parse_probes)]
    probes: Probes,

    /// Probe this library from the moment that the job loads it; may be repeated
    #[arg(long = "library", value_name = "FILE")]
    libraries: Vec<PathBuf>,

    /// Count and time every probed call, whatever that costs
    #[arg(long)]
    exact: bool,

    /// No progress and no closing summary
    #[arg(short, long)]
    pub quiet: bool,

    /// Under sudo, stay root instead of becoming the user who ran it
    #[arg(long)]
    as_root: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Backend {
    Auto,
    Ebpf,
    #[value(hide = true)]
    Perf,
    #[value(hide = true)]
    Ptrace,
}

#[derive(Clone, Debug, PartialEq)]
struct Probes(Vec<Api>);

impl CaptureOptions {
    /// A failure is wrong usage.
    pub fn request(&self) -> Result<Request, Failure> {
        if matches!(self.backend, Backend::Perf | Backend::Ptrace) {
            return Err(Failure::new(
                "the perf and ptrace back ends are not in this version",
                "use --backend ebpf, as root or with --sudo",
            ));
        }
        if self.probes.0.is_empty() && !self.libraries.is_empty() {
            return Err(Failure::new(
                "--library names a file to probe, but --probes none forbids probes",
                "leave one of them out",
            ));
        }
        Ok(Request {
            output: self.output.clone(),
            rate: self.rate,
            duration: self.duration,
            probes: self.probes.0.clone(),
            libraries: self.libraries.clone(),
            exact: self.exact,
            insist_on_ebpf: self.backend == Backend::Ebpf,
            sudo: self.sudo,
            invoker: if self.as_root { None } else { Invoker::find() },
        })
    }
}

/// Keeps a deadline far from the end of any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("give a time above zero, such as 30, 2.5, 30s or 5m")
}

fn parse_probes(list: &str) -> Result<Probes, String> {
    let named = |name: &str| {
        let api = Api::ALL.into_iter().find(|api| api.name() == name);
        api.ok_or_else(|| {
            let names = Api::ALL.map(Api::name).join(",");
            format!("give any of {names}, or only all or none")
        })
    };
    match list {
        "all" => Ok(Probes(Api::ALL.into())),
        "none" => Ok(Probes(Vec::new())),
        _ => Ok(Probes(
            list.split(',').map(named).collect::<Result<_, _>>()?,
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        for (text, millis) in [
            ("30", 30_000),
            ("2.5", 2_500),
            ("2.5s", 2_500),
            ("5m", 300_000),
            ("1h30m", 5_400_000),
            ("250ms", 250),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0", "0s", "-1", "nan", "inf", "1e18", "soon", "5x"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn all_and_none_stand_alone() {
        assert_eq!(
            parse_probes("mpi,hip"),
            Ok(Probes(vec![Api::Mpi, Api::Hip]))
        );
        assert_eq!(parse_probes("none"), Ok(Probes(Vec::new())));
        for list in ["", "mpi,", "none,mpi", "opencl"] {
            assert!(parse_probes(list).is_err(), "{list}");
        }
    }
}
