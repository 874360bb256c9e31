//! An ordinary user under real sudo keeps their identity, their environment and their files.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;
use xprof_tests::{Finished, Job, Outcome, Suite, TEST_USER, Test, User, is_alive, wait_until};

use crate::processes::{assert_refused, capture, names_in, status_field};

pub fn add(suite: &mut Suite) {
    suite.test("with_the_option_the_job_is_unchanged", job_is_unchanged);
    suite.test("with_the_option_only_the_capture_is_root", only_the_capture);
    suite.test("a_refusal_by_sudo_starts_nothing", sudo_refuses);
    suite.test("under_sudo_the_job_is_the_users", under_sudo);
    suite.test("as_root_keeps_root", as_root);
    suite.test("under_sudo_the_output_needs_the_users_rights", users_rights);
    suite.test("a_writable_file_in_a_closed_folder", closed_folder);
    suite.test("attach_leaves_the_user_the_file", attach);
}

fn xprof(t: &Test, user: &User, arguments: &[&str]) -> Command {
    user.run(t.xprof().args(arguments))
}

fn sudo_xprof(t: &Test, user: &User, arguments: &[&str]) -> Command {
    user.run(Command::new("sudo").arg(t.binary()).args(arguments))
}

#[track_caller]
fn assert_whole_and_owned(t: &Test, user: &User, name: &str) {
    let recording = t.recording(user.home.join(name));
    let file = fs::metadata(&recording.path).expect("the recording exists");
    assert_eq!((file.uid(), file.gid()), (user.uid, user.gid));
    assert!(recording.report().complete);
}

fn job_is_unchanged(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let program = t.compile("state", &["state.c"], &[])?;
    let state = |wrapper: &str| {
        let script = format!("exec {wrapper} {} out <&- >&- 2>&- 8</", program.display());
        let mut launcher = Command::new("sh");
        launcher
            .args(["-c", &script])
            .env("LD_LIBRARY_PATH", "/own");
        Finished::of(&mut user.run(&launcher)).succeeded();
        let state = fs::read_to_string(user.home.join("out")).expect("read the state");
        fs::remove_file(user.home.join("out")).expect("remove the state");
        state
    };
    let bare = state("");
    assert!(bare.contains("LD_LIBRARY_PATH=/own") && bare.contains("fd 8 /"));
    let record = format!("{} record --sudo -o run.xprof --", t.binary().display());
    assert_eq!(state(&record), bare);
    assert_whole_and_owned(t, &user, "run.xprof");
    Ok(())
}

fn only_the_capture(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let arguments = ["record", "--sudo", "-o", "run.xprof", "cat"];
    let mut record = Job::spawn(&mut xprof(t, &user, &arguments));
    let mut input = record.stdin();
    input.write_all(b"typed ahead\n").expect("feed the job");
    record.wait_for_line("typed ahead");

    let capture = capture();
    assert_eq!(status_field(capture, "Uid"), "0\t0\t0\t0");
    assert_eq!(status_field(capture, "NSsid"), capture.to_string());
    let uid = user.uid.to_string();
    assert_eq!(status_field(record.pid(), "Uid"), [&*uid; 4].join("\t"));
    drop(input);
    record.wait().succeeded();
    assert_whole_and_owned(t, &user, "run.xprof");
    wait_until("the capture to end", || !is_alive(capture));
    Ok(())
}

fn sudo_refuses(t: &Test) -> Outcome {
    let user = t.user()?;
    // In a session of its own, sudo has no terminal to ask on.
    let mut record = Command::new("setsid");
    record.arg(t.binary()).args(["record", "--sudo", "echo"]);
    let done = Finished::of(&mut user.run(&record));
    assert_eq!((done.status.code(), &*done.stdout), (Some(125), ""));
    assert!(done.stderr.contains("xprof: sudo did not start"), "{done}");

    let mut record = t.xprof();
    record.args(["record", "--sudo", "/bin/echo"]);
    let done = Finished::of(&mut user.run(record.env("PATH", t.dir())));
    assert_refused(&done, 125, "cannot run sudo", "install it");
    assert_eq!(names_in(&user.home), [""; 0]);
    Ok(())
}

const WHO: &str = "id; grep CapEff /proc/self/status; echo $USER $LOGNAME $HOME";

fn under_sudo(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let account = nix::unistd::User::from_name(TEST_USER).expect("read the accounts");
    let mut bare = Command::new("sh");
    bare.args(["-c", WHO]);
    bare.env("HOME", account.expect("the user exists").dir);
    let bare = Finished::of(&mut user.run(&bare)).succeeded();

    let arguments = ["record", "-o", "run.xprof", "sh", "-c", WHO];
    let done = Finished::of(&mut sudo_xprof(t, &user, &arguments)).succeeded();
    assert_eq!(done.stdout, bare.stdout);
    assert!(done.stderr.contains("sudo has reset PATH"), "{done}");
    assert!(done.stderr.contains("record --sudo -o run.xprof"), "{done}");
    assert_whole_and_owned(t, &user, "run.xprof");
    Ok(())
}

fn as_root(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let arguments = ["record", "--as-root", "-o", "run.xprof", "id", "-u"];
    let done = Finished::of(&mut sudo_xprof(t, &user, &arguments)).succeeded();
    assert_eq!(done.stdout, "0\n");
    let file = fs::metadata(user.home.join("run.xprof")).expect("the recording exists");
    assert_eq!(file.uid(), 0);
    Ok(())
}

fn users_rights(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    fs::write(t.path("roots"), "kept").expect("write root's file");
    for output in ["../roots", "../new"] {
        let done = Finished::of(&mut sudo_xprof(t, &user, &["record", "-o", output, "echo"]));
        assert_refused(&done, 125, "Permission denied", "-o");
    }
    assert_eq!(fs::read(t.path("roots")).expect("read"), b"kept");
    assert!(!t.path("new").exists());
    Ok(())
}

fn closed_folder(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let old = "a longer, earlier recording".repeat(10_000);
    fs::write(t.path("run.xprof"), &old).expect("write the old file");
    chown(t.path("run.xprof"), Some(user.uid), Some(user.gid)).expect("give it to the user");
    fs::write(t.path("orphan"), "#!/no/such/python").expect("write a script");
    fs::set_permissions(t.path("orphan"), Permissions::from_mode(0o755)).expect("let it run");
    let record = |program| {
        let arguments = ["record", "--sudo", "-o", "../run.xprof", program];
        Finished::of(&mut xprof(t, &user, &arguments))
    };
    assert_refused(&record("../orphan"), 127, "interpreter", "#!");
    assert!(fs::read(t.path("run.xprof")).expect("read") == old.as_bytes());
    record("true").succeeded();
    assert_whole_and_owned(t, &user, "../run.xprof");
    Ok(())
}

fn attach(t: &Test) -> Outcome {
    let user = t.user_with_sudo()?;
    let job = Job::spawn(&mut user.run(&Command::new("cat")));
    let pid = job.pid().to_string();
    for (name, mut command) in [
        ("a", sudo_xprof(t, &user, &["attach", "-o", "a", &pid])),
        ("b", xprof(t, &user, &["attach", "--sudo", "-o", "b", &pid])),
    ] {
        // sudo passes on no signal that comes from its own process group.
        let mut attach = Job::spawn(command.process_group(0));
        let recording = t.recording(user.home.join(name));
        recording.wait_for_samples(&mut attach);
        attach.signal(Signal::SIGTERM);
        attach.wait().succeeded();
        assert_whole_and_owned(t, &user, name);
        assert_eq!(recording.report().process(job.pid()).command, "cat");
    }
    job.wait().succeeded();
    Ok(())
}
