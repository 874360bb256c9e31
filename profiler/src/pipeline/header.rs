//! Describes the host and the capture for the recording's header.

use std::fs;
use std::time::SystemTime;

use crate::capture::{Capture, Options};
use crate::model::{Api, Header, Time};
use crate::probes::TABLE;

pub fn describe(options: &Options, start: Time) -> Header {
    let kernel = |name: &str| {
        let value = fs::read(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        String::from_utf8_lossy(value.trim_ascii()).into_owned()
    };
    let has_rows = |api: &Api| TABLE.iter().any(|it| it.api == *api);
    Header {
        xprof_version: env!("CARGO_PKG_VERSION").to_owned(),
        host: kernel("hostname"),
        boot_id: kernel("random/boot_id"),
        kernel: kernel("osrelease"),
        backend: Capture::NAME.to_owned(),
        rate: options.rate,
        start,
        start_wall: SystemTime::now() - Time::now().since(start),
        probes: Vec::from_iter(options.probes.iter().copied().filter(has_rows)),
    }
}
