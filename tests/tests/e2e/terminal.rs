//! `record` and `attach` in an interactive shell, on a real terminal emulator.

use std::path::PathBuf;
use std::process::Command;

use xprof_tests::{Finished, Job, Outcome, Skip, Suite, Test, program, wait_until};

use crate::processes::{kill, state_of, status_field};

pub fn add(suite: &mut Suite) {
    suite.test("ctrl_z_fg_and_ctrl_c", |t| job_control(t, "", false));
    suite.test("ctrl_z_fg_and_ctrl_c_with_sudo", |t| {
        job_control(t, "--sudo", true)
    });
    suite.test("a_job_in_its_own_group_can_read", own_group);
    suite.test("the_status_stays_out_of_the_jobs_output", status_line);
    suite.test("attach_shows_its_status_until_ctrl_c", attach);
    suite.test("kill_9_leaves_the_terminal_as_it_was", kill_9);
}

const ROWS: usize = 12;
const STATUS: &str = "xprof: recording,";

/// bash in a tmux server of the test's own.
struct Terminal {
    tmux: PathBuf,
    socket: PathBuf,
}

impl Terminal {
    fn open(t: &Test, as_user: bool) -> Result<Terminal, Skip> {
        t.need_root()?;
        let terminal = Terminal {
            tmux: program("tmux")?,
            socket: t.path("tmux"),
        };
        let binary = t.binary();
        let folder = binary.parent().expect("the binary has a folder").display();
        let mut bash = Command::new("env");
        bash.arg(format!("PATH={folder}:/usr/bin:/bin"));
        bash.args(["PS1=$ ", "HISTFILE=", "TERM=screen", "bash", "--norc"]);
        bash.current_dir(t.dir());
        if as_user {
            bash = t.user()?.run(&bash);
        }
        let mut tmux = terminal.command(&["-f", "/dev/null", "new-session", "-d", "-x", "100"]);
        tmux.args(["-y", &ROWS.to_string(), "-c"]);
        tmux.args(bash.get_current_dir());
        Finished::of(tmux.arg(bash.get_program()).args(bash.get_args())).succeeded();
        terminal.wait_for_prompt();
        Ok(terminal)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut tmux = Command::new(&self.tmux);
        tmux.arg("-S").arg(&self.socket).args(arguments);
        tmux
    }

    fn ask(&self, arguments: &[&str]) -> String {
        Finished::of(&mut self.command(arguments))
            .succeeded()
            .stdout
    }

    fn press(&self, key: &str) {
        self.ask(&["send-keys", key]);
    }

    fn enter(&self, line: &str) {
        self.ask(&["send-keys", line, "Enter"]);
    }

    /// The lines that have scrolled away, and then the screen.
    fn text(&self) -> String {
        self.ask(&["capture-pane", "-p", "-S", "-"])
    }

    /// Waits for a line that starts with `prefix`, and gives its rest.
    fn wait_for(&self, prefix: &str) -> String {
        xprof_tests::wait_for(prefix, || {
            let text = self.text();
            let rest = text.lines().find_map(|line| line.strip_prefix(prefix));
            rest.map(str::to_owned)
        })
    }

    fn wait_for_prompt(&self) {
        wait_until("the prompt", || self.text().trim_end().ends_with('$'));
    }

    fn is_as_it_was(&self) -> bool {
        let last_row = self.ask(&["display-message", "-p", "#{scroll_region_lower}"]);
        last_row.trim() == (ROWS - 1).to_string() && !self.text().contains(STATUS)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let screen = self.command(&["capture-pane", "-p", "-S", "-"]).output();
            let screen = screen.map(|output| output.stdout).unwrap_or_default();
            eprintln!("{}", String::from_utf8_lossy(&screen));
        }
    }
}

const ECHO: &str = "sh -c 'echo pid $$; exec sed s/^/read:/'";

fn job_control(t: &Test, options: &str, as_user: bool) -> Outcome {
    let _rule = as_user.then(|| t.user_with_sudo()).transpose()?;
    let terminal = Terminal::open(t, as_user)?;
    terminal.enter(&format!("xprof record {options} -- {ECHO}"));
    let job: u32 = terminal.wait_for("pid ").parse().expect("a pid");
    terminal.wait_for(STATUS);

    terminal.press("C-z");
    terminal.wait_for("[1]+  Stopped");
    assert_eq!(state_of(job), 'T');
    assert!(terminal.is_as_it_was());

    terminal.enter("fg");
    terminal.wait_for(STATUS);
    terminal.enter("again");
    terminal.wait_for("read:again");

    terminal.press("C-c");
    terminal.wait_for("    xprof report ");
    terminal.wait_for_prompt();
    terminal.enter("echo status $?");
    assert_eq!(terminal.wait_for("status "), "130");
    assert!(terminal.is_as_it_was());
    Ok(())
}

/// Without xprof the job leads the foreground group, and `setpgid` changes nothing.
fn own_group(t: &Test) -> Outcome {
    let python = xprof_tests::Python::debian()?.command();
    let terminal = Terminal::open(t, false)?;
    let code = "import os; os.setpgid(0, 0); print(\"ready\"); print(\"read:\" + input())";
    let python = python.get_program().display();
    terminal.enter(&format!("xprof record -- {python} -c '{code}'"));
    terminal.wait_for("ready");
    terminal.enter("typed");
    terminal.wait_for("read:typed");

    terminal.wait_for_prompt();
    terminal.enter(&format!("xprof record -- timeout 600 {ECHO}"));
    terminal.wait_for("pid ");
    terminal.enter("more");
    terminal.wait_for("read:more");
    Ok(())
}

fn status_line(t: &Test) -> Outcome {
    let terminal = Terminal::open(t, false)?;
    // A line is left unfinished while the status is drawn, and each half scrolls the screen.
    let job = "seq 30; printf half; read _ < go; echo way; seq 31 60";
    terminal.enter(&format!("mkfifo go; xprof record -- sh -c '{job}'"));
    let first = terminal.wait_for(STATUS);
    wait_until("a new status", || terminal.wait_for(STATUS) != first);
    std::fs::write(t.path("go"), "\n").expect("let the job go on");
    terminal.wait_for("    xprof export ");

    let numbers = |range: std::ops::RangeInclusive<u32>| range.map(|n| format!("{n}\n"));
    let expected: String = (numbers(1..=30).chain(["halfway\n".to_owned()]))
        .chain(numbers(31..=60))
        .collect();
    assert!(terminal.text().contains(&expected));
    assert!(terminal.is_as_it_was());
    Ok(())
}

fn attach(t: &Test) -> Outcome {
    let terminal = Terminal::open(t, false)?;
    let job = Job::spawn(&mut Command::new("cat"));
    terminal.enter(&format!("xprof attach {}", job.pid()));
    terminal.wait_for(STATUS);
    terminal.press("C-z");
    terminal.wait_for("[1]+  Stopped");
    assert!(terminal.is_as_it_was());
    terminal.enter("fg; echo status $?");
    terminal.wait_for(STATUS);
    terminal.press("C-c");
    assert_eq!(terminal.wait_for("status "), "0");
    assert!(terminal.is_as_it_was());
    job.wait().succeeded();
    Ok(())
}

fn kill_9(t: &Test) -> Outcome {
    let terminal = Terminal::open(t, false)?;
    terminal.enter(&format!("xprof record -- {ECHO}"));
    let job: u32 = terminal.wait_for("pid ").parse().expect("a pid");
    terminal.wait_for(STATUS);
    assert!(!terminal.is_as_it_was());
    let group: i32 = status_field(job, "NSpgid").parse().expect("a group");
    kill(-group, libc::SIGKILL);
    wait_until("the row to be given back", || terminal.is_as_it_was());
    Ok(())
}
