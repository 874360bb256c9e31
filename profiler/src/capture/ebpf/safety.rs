//! Kernels on which reading user memory from an interrupt can lock up the machine.
//!
//! From 5.19 that read took a lock that the interrupted code may hold. "mm: Fix
//! copy_from_user_nofault()" ended it in 6.1.36, 6.3.10 and 6.4.

use std::fs;

use crate::capture::Error;

type Version = (u32, u32, u32);

pub fn check() -> Result<(), Error> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let version = upstream(
        &read("/proc/sys/kernel/osrelease"),
        &read("/proc/sys/kernel/version"),
        &read("/proc/version_signature"),
    );
    match version.filter(|&it| can_lock_up(it)) {
        None => Ok(()),
        Some((major, minor, patch)) => Err(Error::Other(format!(
            "Linux {major}.{minor}.{patch} can lock up when eBPF reads a job's memory; use \
             6.1.36, 6.3.10, 6.4 or later, or give --backend ebpf if this kernel has the patch \
             \"mm: Fix copy_from_user_nofault()\""
        ))),
    }
}

/// Debian and Ubuntu keep the patch level of the release at 0 and give the true one elsewhere.
fn upstream(release: &str, build: &str, signature: &str) -> Option<Version> {
    let debian = build.split_once("Debian ").and_then(|(_, it)| parse(it));
    let ubuntu = signature.split_whitespace().last().and_then(parse);
    debian.or(ubuntu).or_else(|| parse(release))
}

fn parse(text: &str) -> Option<Version> {
    let mut numbers = text.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    let mut next = || numbers.next()?.ok();
    Some((next()?, next()?, next().unwrap_or(0)))
}

fn can_lock_up(version: Version) -> bool {
    ((5, 19, 0)..(6, 1, 36)).contains(&version) || ((6, 2, 0)..(6, 3, 10)).contains(&version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_patch_level_decides() {
        let debian = |version| format!("#1 SMP PREEMPT_DYNAMIC Debian {version}-1 (2023-05-08)");
        for (release, build, signature, expected) in [
            ("6.1.0-9-amd64", debian("6.1.27"), "", true),
            ("6.1.0-10-amd64", debian("6.1.38"), "", false),
            (
                "6.2.0-39-generic",
                String::new(),
                "Ubuntu 6.2.0-39.40-generic 6.2.16\n",
                true,
            ),
            (
                "5.15.0-91-generic",
                String::new(),
                "Ubuntu 5.15.0-91.101-generic 5.15.131",
                false,
            ),
            ("5.14.0-427.el9.x86_64", String::new(), "", false),
            ("6.3.9-arch1-1", String::new(), "", true),
            ("6.3.10", String::new(), "", false),
        ] {
            let version = upstream(release, &build, signature).unwrap();
            assert_eq!(can_lock_up(version), expected, "{release}");
        }
    }
}
