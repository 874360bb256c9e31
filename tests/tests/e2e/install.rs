//! What a new user does: install from a clone, and profile the example.

use std::env;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::unistd::{Uid, User};
use xprof_tests::{Finished, Job, Outcome, Python, Suite, Test, checkout, program};

pub fn add(suite: &mut Suite) {
    suite.test("example", |t| profile_the_example(t, &t.binary()));
    // It builds everything anew, which takes minutes.
    if suite.is_full() || env::var("CI").is_ok_and(|value| value == "true") {
        suite.test("cargo_install_from_a_clone", cargo_install);
    }
}

/// The README's commands, with the default name of the recording.
fn profile_the_example(t: &Test, xprof: &Path) -> Outcome {
    t.need_root()?;
    let script = r#""$0" record -- "$1" "$2" && "$0" report xprof-*.xprof &&
                    "$0" export --format flamegraph -o train.svg xprof-*.xprof"#;
    let mut shell = Command::new("sh");
    shell.current_dir(t.dir()).args(["-c", script]).arg(xprof);
    shell.arg(Python::debian()?.executable);
    let done = Finished::of(shell.arg(checkout().join("examples/train.py"))).succeeded();
    assert!(done.stderr.contains("xprof report"), "{done}");
    let svg = std::fs::read_to_string(t.path("train.svg")).expect("a flame graph");
    for function in ["Model.forward", "Model.backward", "make_sample"] {
        assert!(svg.contains(function), "no {function} in the flame graph");
    }
    assert!(done.stdout.contains("train.py:"), "{done}");
    Ok(())
}

/// Installs the last commit as the owner of the checkout, whose toolchain it is.
fn cargo_install(t: &Test) -> Outcome {
    t.need_root()?;
    let owner = checkout().metadata().expect("the checkout exists");
    let account = User::from_uid(Uid::from_raw(owner.uid())).expect("read the accounts");
    let folder = t.path("build");
    std::fs::create_dir(&folder).expect("make a folder");
    chown(&folder, Some(owner.uid()), Some(owner.gid())).expect("give it to the owner");
    let as_owner = |program: PathBuf| {
        let mut command = Command::new(program);
        command
            .uid(owner.uid())
            .gid(owner.gid())
            .current_dir(&folder);
        command.envs(account.iter().map(|account| ("HOME", &account.dir)));
        command
    };

    let mut git = as_owner(program("git")?);
    Finished::of(git.args(["clone", "--quiet"]).arg(checkout()).arg("clone")).succeeded();
    let mut cargo = as_owner(program("cargo")?);
    cargo.env_remove("RUSTC_BOOTSTRAP");
    cargo.args([
        "install",
        "--locked",
        "--root",
        "installed",
        "xprof",
        "--git",
    ]);
    cargo.arg(format!("file://{}/clone", folder.display()));
    let building = Job::spawn(&mut cargo);
    building.wait_at_most(Duration::from_secs(3600)).succeeded();

    std::fs::remove_dir_all(folder.join("clone")).expect("delete the clone");
    profile_the_example(t, &folder.join("installed/bin/xprof"))
}
