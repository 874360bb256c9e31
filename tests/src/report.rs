//! The output of `xprof report --json`.

use serde::Deserialize;
use serde_json::Value;

/// The fields that scripts may rely on. `json` has all of them.
#[derive(Clone, Debug, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub backend: String,
    pub complete: bool,
    pub duration_s: f64,
    pub quality: Quality,
    pub processes: Vec<Process>,
    pub calls: Vec<Call>,
    pub findings: Vec<Value>,
    #[serde(skip)]
    pub json: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Quality {
    pub samples: u64,
    pub lost: u64,
    pub rejected: u64,
    pub truncated: u64,
    pub scanned: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    pub ppid: Option<u32>,
    pub command: String,
    pub rank: Option<u32>,
    pub python: Option<String>,
    pub cpu_s: Option<f64>,
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    pub pid: u32,
    pub api: String,
    pub function: String,
    pub count: u64,
    pub count_exact: bool,
    pub bytes: Option<u64>,
    pub time_s: Option<f64>,
    pub time_exact: Option<bool>,
}

impl Report {
    #[track_caller]
    pub fn parse(text: &str) -> Report {
        let parsed = serde_json::from_str(text)
            .and_then(|json: Value| Ok((Report::deserialize(&json)?, json)));
        match parsed {
            Ok((report, json)) => Report { json, ..report },
            Err(error) => panic!("not a report: {error}\n{text}"),
        }
    }

    /// The one process with this pid.
    #[track_caller]
    pub fn process(&self, pid: u32) -> &Process {
        let matching = self.processes.iter().filter(|process| process.pid == pid);
        match matching.collect::<Vec<_>>()[..] {
            [process] => process,
            _ => panic!("not one process {pid} in {:#?}", self.processes),
        }
    }

    /// The calls that a process made of a function.
    #[track_caller]
    pub fn call(&self, pid: u32, function: &str) -> &Call {
        match (self.calls.iter()).find(|call| call.pid == pid && call.function == function) {
            Some(call) => call,
            None => panic!("no {function} of {pid} in {:#?}", self.calls),
        }
    }
}
