//! A plain program, PyTorch and mpi4py give the same results however they are profiled.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use xprof_tests::{Finished, Job, Mpi, Outcome, Python, Run, Skip, Stack, Suite, Test, Torch};

use crate::clock::{assert_split, number, pid_of};

#[derive(Clone, Copy)]
enum Way {
    /// `xprof record`, as root.
    Record,
    /// `xprof record --sudo`, as the test user.
    RecordSudo,
    /// `sudo xprof attach`, as the test user, once the job runs.
    SudoAttach,
}

pub fn add(suite: &mut Suite) {
    suite.test("split::record_sudo", |t| split(t, Way::RecordSudo));
    suite.test("split::sudo_attach", |t| split(t, Way::SudoAttach));
    suite.on_one_python("split::attach", split_attached);
    suite.test("torch::record", |t| torch(t, Way::Record));
    suite.test("torch::record_sudo", |t| torch(t, Way::RecordSudo));
    suite.test("torch::sudo_attach", |t| torch(t, Way::SudoAttach));
    suite.on_each_mpi("mpi4py::record", |t, m| mpi4py(t, m, Way::Record));
    suite.on_one_mpi("mpi4py::record_sudo", |t, m| mpi4py(t, m, Way::RecordSudo));
    suite.on_one_mpi("mpi4py::sudo_attach", |t, m| mpi4py(t, m, Way::SudoAttach));
}

/// Profiles `job`, in which `gated` processes stop at the gate. Checks that the job kept its user
/// and environment, and that the user owns the recording.
fn profile(t: &Test, way: Way, job: &mut Command, gated: usize) -> Result<Run, Skip> {
    t.need_root()?;
    job.env("JOB_TOKEN", "from the user's shell");
    let (run, owner) = match way {
        Way::Record => (t.record(&[], job), (0, 0)),
        Way::RecordSudo => {
            let user = t.user_with_sudo()?;
            let recording = t.recording(user.home.join("job.xprof"));
            let record = t.record_command(&recording, &["--sudo"], job);
            let job = Finished::of(&mut user.run(&record)).succeeded();
            (Run { recording, job }, (user.uid, user.gid))
        }
        Way::SudoAttach => {
            let user = t.user_with_sudo()?;
            let gate = t.gate(job);
            let job = Job::spawn(&mut user.run(job));
            gate.wait_for(gated);
            let recording = t.recording(user.home.join("job.xprof"));
            let attach = t.attach_command(&recording, &[], job.pid());
            let mut sudo = Command::new("sudo");
            sudo.arg(attach.get_program()).args(attach.get_args());
            let mut xprof = Job::spawn(&mut user.run(&sudo));
            recording.wait_for_samples(&mut xprof);
            gate.open();
            let job = job.wait().succeeded();
            xprof.wait().succeeded();
            (Run { recording, job }, (user.uid, user.gid))
        }
    };
    let file = run.path.metadata().expect("the recording exists");
    assert_eq!((file.uid(), file.gid()), owner);
    for result in run.job.results() {
        assert_eq!(result["uid"], owner.0);
        assert_eq!(result["token"], "from the user's shell");
    }
    assert!(run.report().complete);
    Ok(run)
}

fn split(t: &Test, way: Way) -> Outcome {
    let mut job = Python::debian()?.command();
    let run = profile(t, way, job.arg(t.workload("split.py")), 1)?;
    assert_split(t, &run.folded(&[]), &run.job.result());
    Ok(())
}

fn split_attached(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let mut job = python.command();
    let Run { recording, job } = t.attach_at_gate(job.arg(t.workload("split.py")));
    assert_split(t, &recording.folded(&[]), &job.result());
    let waiting = recording.folded(&["--weight", "wall"]).with("gate");
    waiting.assert_all("waits at the gate", |s| s.has_chain(&["<module>", "gate"]));
    assert_eq!(recording.report().process(job.pid).exit_code, Some(0));
    Ok(())
}

/// Whether the network's `forward` calls an operator, which calls a BLAS kernel.
fn goes_from_forward_to_blas(stack: &Stack) -> bool {
    let mut names = stack.names();
    names.any(|name| name == "Network.forward")
        && names.any(|name| name.starts_with("at::"))
        && names.any(|name| name.contains("gemm") && !name.contains("::"))
}

fn torch(t: &Test, way: Way) -> Outcome {
    let mut job = Torch::find()?.command();
    let run = profile(t, way, job.arg(t.workload("torch_train.py")), 1)?;
    let (report, cpu) = (run.report(), run.folded(&[]));
    cpu.assert_share(97.0, "reaches the root", |stack| !stack.is_truncated());
    assert_eq!(report.quality.lost, 0);

    let forward = cpu.with("Network.forward");
    forward.assert_share(20.0, "forward, at::, BLAS", goes_from_forward_to_blas);
    forward.assert_all("is called by the training loop", |stack| {
        stack.has_in_order(&["<module>", "main", "train", "Network.forward"])
    });

    let mut workers = run.job.results();
    let trainer = workers.pop().expect("the trainer speaks last");
    assert_eq!(trainer["workers"], workers.len());
    for pid in workers.iter().map(pid_of) {
        let process = report.process(pid);
        assert_eq!(process.ppid, Some(pid_of(&trainer)));
        assert_eq!(process.exit_code, Some(0));
        let own = run.folded(&["--pid", &pid.to_string()]);
        own.assert_share(20.0, "a worker loads images", |stack| {
            stack.has_in_order(&["main", "_worker_loop", "Images.__getitem__", "augment"])
        });
        own.assert_all("a worker trains nothing", |s| !s.has("Network.forward"));
    }
    Ok(())
}

fn mpi4py(t: &Test, mpi: &Mpi, way: Way) -> Outcome {
    let mut job = mpi.launch(2);
    job.arg(&mpi.python).arg(t.workload("mpi_split.py"));
    let run = profile(t, way, &mut job, 2)?;
    let (report, ranks) = (run.report(), run.job.results());
    assert_eq!(ranks.len(), 2, "{}", run.job);
    for rank in ranks {
        assert_eq!(rank["ranks"], 2);
        assert!(report.process(pid_of(&rank)).python.is_some());
        let pid = pid_of(&rank).to_string();
        assert_split(t, &run.folded(&["--pid", &pid]), &rank);
        if number(&rank["rank"]) > 0.0 {
            let wall = run.folded(&["--pid", &pid, "--weight", "wall"]);
            let waiting = wall.with("wait_for_rank_zero");
            waiting.assert_share(90.0, "waits in the barrier", |stack| {
                stack.has_in_order(&["<module>", "main", "wait_for_rank_zero", "MPI_Barrier"])
            });
        }
    }
    let wall = run.folded(&["--weight", "wall"]);
    wall.assert_all("says MPI_, not PMPI_", |stack| {
        !stack.names().any(|name| name.starts_with("PMPI_"))
    });
    Ok(())
}
