//! `cargo xtask ebpf`: builds the eBPF object. It is committed, so that users need none of this.

#[path = "../../profiler/ebpf/sources.rs"]
mod sources;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, SectionKind};

use crate::command::{cargo, checkout, output, run as run_command};
use crate::{apt, cache, conda};

pub const OBJECT: &str = "profiler/ebpf/xprof.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
/// bpf-linker reads the compiler's bitcode, so this must be the compiler's own major version.
const LLVM: &str = "22";
const LINKER_VERSION: &str = "0.13.0";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail unless the committed object is what the sources give
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let built = fs::read(build()?)?;
    let hash = sources::hash(checkout())?;
    let (object, hash_file) = (checkout().join(OBJECT), checkout().join(sources::HASH_FILE));
    if options.check {
        ensure!(
            fs::read_to_string(hash_file)? == hash && code(&fs::read(object)?)? == code(&built)?,
            "{OBJECT} is not what its sources give: run `cargo xtask ebpf` and commit the result"
        );
        eprintln!("xtask: {OBJECT} is up to date");
    } else {
        fs::write(object, built)?;
        fs::write(hash_file, hash)?;
    }
    Ok(())
}

/// Lints the eBPF crate, which builds only for its own target.
pub fn clippy() -> Result<()> {
    run_command(cargo_for_bpf("clippy")?.args(["--", "-D", "warnings"]))
}

fn build() -> Result<PathBuf> {
    let linker = linker()?;
    let mut build = cargo_for_bpf("build")?;
    run_command(build.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker))?;
    // The kernel reads BTF, which stays. DWARF would only make the file large.
    let linked = target_folder().join(TARGET).join("ebpf/profiler-ebpf");
    let stripped = linked.with_extension("o");
    let mut strip = Command::new(llvm_programs().join("llvm-objcopy"));
    run_command(strip.arg("--strip-debug").arg(linked).arg(&stripped))?;
    Ok(stripped)
}

/// The instructions, by section. Symbol names differ with where the toolchain is installed.
fn code(object: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let file = object::File::parse(object)?;
    let sections = file.sections().filter(|it| it.kind() == SectionKind::Text);
    sections
        .map(|it| Ok((it.name()?.to_owned(), it.data()?.to_vec())))
        .collect()
}

fn target_folder() -> PathBuf {
    checkout().join("target/bpf")
}

fn llvm_programs() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}

fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let library = standard_library()?;
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("--remap-path-prefix={}=.", checkout().display()),
        format!("--remap-path-prefix={}=library", library.display()),
    ];
    for registry in registries()? {
        flags.push(format!("--remap-path-prefix={}=crates", registry.display()));
    }
    let mut command = cargo();
    command.args([subcommand, "--locked", "--package=profiler-ebpf"]);
    command.args(["--profile=ebpf", "-Zbuild-std=core", "--target", TARGET]);
    command.arg("--target-dir").arg(target_folder());
    // The target has no prebuilt `core`, and a stable compiler builds one only when told so.
    command.env("RUSTC_BOOTSTRAP", "1");
    command.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// The folders that cargo unpacks crates into. Their names must not get into the object.
fn registries() -> Result<Vec<PathBuf>> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let folders = fs::read_dir(home.context("no CARGO_HOME")?.join("registry/src"))?;
    Ok(folders.flatten().map(|entry| entry.path()).collect())
}

/// The source of `core`: from rustup, or where that cannot download, from conda-forge.
fn standard_library() -> Result<PathBuf> {
    const WITHIN: &str = "lib/rustlib/src/rust/library";
    let rustc = |argument| output(Command::new("rustc").arg(argument));
    let own = Path::new(rustc("--print=sysroot")?.trim()).join(WITHIN);
    let is_cached = xprof_tests::cache::conda_prefix("rust-src").exists();
    if !own.exists() && !is_cached {
        let mut rustup = Command::new("rustup");
        let _ = rustup.args(["component", "add", "rust-src"]).output();
    }
    if own.exists() {
        return Ok(own);
    }
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).context("no version of rustc")?;
    let prefix = conda::environment("rust-src", &[&format!("rust-src={version}")]);
    Ok(prefix.context("rustup gave no rust-src")?.join(WITHIN))
}

fn linker() -> Result<PathBuf> {
    apt::install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])?;
    let prefix = cache::root()?.join("bpf-linker");
    let recipe = format!("bpf-linker {LINKER_VERSION} for LLVM {LLVM}");
    cache::ensure(&prefix, &recipe, || {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [llvm_programs()].into_iter().chain(env::split_paths(&path));
        let mut install = cargo();
        install.args(["install", "bpf-linker", "--locked", "--no-default-features"]);
        install.args(["--version", LINKER_VERSION]);
        install.arg(format!("--features=llvm-{LLVM}"));
        install.arg("--root").arg(&prefix);
        run_command(install.env("PATH", env::join_paths(path)?))
    })?;
    Ok(prefix.join("bin/bpf-linker"))
}
