//! The promises of the set-up itself, on which the other tests rest.

use std::process::Command;

use xprof_tests::{Finished, Mpi, Outcome, Suite, Test};

pub fn add(suite: &mut Suite) {
    suite.test("sudo_is_allowed_for_xprof_alone", sudo_is_narrow);
    suite.on_each_mpi("mpi4py_uses_the_chosen_mpi", mpi4py_uses_the_chosen_mpi);
}

fn sudo_is_narrow(t: &Test) -> Outcome {
    let plain = t.user()?;
    let may_run = |program: &str| {
        let mut sudo = Command::new("sudo");
        sudo.args(["--non-interactive", "--list", program]);
        Finished::of(&mut plain.run(&sudo)).status.success()
    };
    let xprof = t.binary().display().to_string();
    assert!(!may_run(&xprof));
    let rule = t.user_with_sudo()?;
    assert!(may_run(&xprof));
    assert!(!may_run("/bin/sh"));
    drop(rule);
    assert!(!may_run(&xprof));
    Ok(())
}

fn mpi4py_uses_the_chosen_mpi(_: &Test, mpi: &Mpi) -> Outcome {
    let code = "from mpi4py import MPI\n\
                ranks = MPI.COMM_WORLD.allreduce(1)\n\
                if MPI.COMM_WORLD.rank == 0: print(ranks, open('/proc/self/maps').read())";
    let done = Finished::of(mpi.launch(2).arg(&mpi.python).args(["-c", code])).succeeded();
    let library = mpi.library.canonicalize().expect("the library exists");
    assert!(done.stdout.starts_with("2 "), "{done}");
    assert!(done.stdout.contains(&*library.to_string_lossy()), "{done}");
    Ok(())
}
