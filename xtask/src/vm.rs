//! `cargo xtask vm`: runs xprof on an old Debian kernel under QEMU.
//!
//! A new kernel's verifier accepts programs that an old one refuses, and the old one lacks some
//! kinds of link, so only a real run there shows that xprof works.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use tempfile::TempDir;
use xprof_tests::{Folded, Report};

use crate::command::{self, checkout, output, run as run_command};
use crate::{apt, cache, ebpf, initramfs};

/// How often the native job calls `cuLaunchKernel`.
const LAUNCHES: u64 = 200;
/// Seconds after which the machine is taken to hang.
const DEADLINE: &str = "900";

#[derive(clap::Args)]
pub struct Options {
    /// The series of Debian's cloud kernel
    #[arg(long, default_value = "6.1", value_parser = ["6.1", "6.12"])]
    kernel: String,
}

pub fn run(options: &Options) -> Result<()> {
    apt::install(&[
        "busybox-static",
        "gcc",
        "libc6-dev",
        "python3",
        "qemu-system-x86",
    ])?;
    let (kernel, xprof) = (kernel(&options.kernel)?, command::xprof()?);
    let folder = TempDir::with_prefix("xprof-vm-")?;
    let results = folder.path();
    let image = initramfs::build(results, &xprof)?;
    eprintln!("xtask: booting {}", kernel.display());
    if let Err(error) = boot(&kernel, &image, results).and_then(|()| check(&xprof, results)) {
        let kept = folder.keep();
        return Err(error.context(format!("the guest's files are in {}", kept.display())));
    }
    Ok(())
}

/// Unpacks the newest kernel of a series into the cache. The machine's own is not touched.
fn kernel(series: &str) -> Result<PathBuf> {
    let folder = cache::root()?.join(format!("linux-{series}"));
    cache::ensure(&folder, &format!("Debian's Linux {series}"), || {
        apt::update()?;
        let pattern = format!(
            r"^linux-image-{}\..*-cloud-amd64-unsigned$",
            series.replace('.', r"\.")
        );
        let found = output(Command::new("apt-cache").args(["search", "--names-only", &pattern]))?;
        let numbers = |name: &&str| -> Vec<u32> {
            let parts = name.split(|c: char| !c.is_ascii_digit());
            parts.filter_map(|part| part.parse().ok()).collect()
        };
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let package = names.max_by_key(numbers);
        let package =
            package.with_context(|| format!("apt has no Linux {series}; Debian 12 does"))?;
        fs::create_dir(&folder)?;
        let script = r#"apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$0" &&
            dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz &&
            rm ./*.deb"#;
        run_command(
            Command::new("sh")
                .args(["-c", script, package])
                .current_dir(&folder),
        )
    })?;
    Ok(folder.join("vmlinuz"))
}

fn boot(kernel: &Path, image: &Path, results: &Path) -> Result<()> {
    let mut qemu = Command::new("timeout");
    qemu.args([
        DEADLINE,
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "max",
    ]);
    qemu.args(["-smp", "2", "-m", "2048", "-nic", "none"]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot"]);
    qemu.args(["-serial", "file:console.log", "-serial", "file:out.tgz"]);
    qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(image);
    qemu.arg("-append");
    qemu.arg(format!(
        "console=ttyS0 panic=-1 oops=panic LAUNCHES={LAUNCHES}"
    ));
    run_command(qemu.current_dir(results).stdin(Stdio::null()))?;
    let mut tar = Command::new("tar");
    run_command(
        tar.args(["-xzmf", "out.tgz", "--no-overwrite-dir"])
            .current_dir(results),
    )
    .context("the guest sent no results: see console.log")
}

fn check(xprof: &Path, results: &Path) -> Result<()> {
    let programs = programs()?;
    for job in ["native", "python"] {
        for way in ["record", "attach"] {
            let name = format!("{job}-{way}");
            let log = fs::read_to_string(results.join(format!("{name}.log")))?;
            ensure!(log.ends_with("xprof exited with 0\n"), "{name}:\n{log}");
            // Without a library to probe there may be no need for the probe's program.
            if job == "native" {
                let loaded = log.lines().filter_map(|line| {
                    let (_, rest) = line.split_once("loaded eBPF program ")?;
                    Some(rest.split([' ', ',', ':']).next()?.to_owned())
                });
                let loaded: BTreeSet<String> = loaded.collect();
                ensure!(
                    loaded == programs,
                    "{name} loaded {loaded:?}, not {programs:?}"
                );
            }
            let recording = results.join(format!("{name}.xprof"));
            check_recording(xprof, &recording, job).context(name.clone())?;
            println!("{name}: ok");
        }
    }
    let release = fs::read_to_string(results.join("release"))?;
    println!("Linux {} loaded {programs:?}", release.trim());
    Ok(())
}

/// Emulated time is uneven, so this checks which stacks there are and not what they weigh.
fn check_recording(xprof: &Path, recording: &Path, job: &str) -> Result<()> {
    let read = |arguments: &[&str]| output(Command::new(xprof).args(arguments).arg(recording));
    let has = |weight: &str, chain: &[&str]| {
        let stacks = Folded::parse(&read(&["export", "--format=folded", "--weight", weight])?);
        let whole = stacks.filter(|stack| !stack.is_truncated() && stack.has_chain(chain));
        ensure!(whole.total() > 0, "no {weight} in {chain:?}:\n{stacks}");
        Ok(())
    };
    let report = Report::parse(&read(&["report", "--json"])?);
    ensure!(
        report.complete && report.backend == "ebpf",
        "{:#}",
        report.json
    );
    if job == "python" {
        has("cpu", &["<module>", "main", "sixty"])?;
        return has("gil", &["<module>", "main", "thirty"]);
    }
    has("cpu", &["main", "work"])?;
    has("wall", &["main", "rest"])?;
    has("calls", &["main", "launch", "cuLaunchKernel"])?;
    let mut exits: Vec<_> = report.processes.iter().map(|p| p.exit_code).collect();
    exits.sort();
    ensure!(exits == [Some(0), Some(3)], "{:#?}", report.processes);
    let launches = report
        .calls
        .iter()
        .filter(|c| c.function == "cuLaunchKernel");
    let launches: u64 = launches.map(|call| call.count).sum();
    ensure!(launches == LAUNCHES, "{launches} launches, not {LAUNCHES}");
    Ok(())
}

/// The programs of the committed object: its functions outside `.text`.
fn programs() -> Result<BTreeSet<String>> {
    let bytes = fs::read(checkout().join(ebpf::OBJECT))?;
    let file = object::File::parse(&*bytes)?;
    let programs = file.symbols().filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let is_program = symbol.kind() == SymbolKind::Text && section.name().ok()? != ".text";
        Some(symbol.name().ok().filter(|_| is_program)?.to_owned())
    });
    let programs: BTreeSet<String> = programs.collect();
    ensure!(!programs.is_empty(), "{} has no programs", ebpf::OBJECT);
    Ok(programs)
}
