//! The ordinary user who runs jobs under real sudo.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::{Finished, Skip, Test, program};

/// The account that `cargo xtask test` makes. It has no password and no login shell.
pub const TEST_USER: &str = "xprof-test";

pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// An empty folder that the user owns, and in which its commands run.
    pub home: PathBuf,
    setpriv: PathBuf,
    _sudo_rule: Option<NamedTempFile>,
}

impl Test {
    /// The test user, with no right to use sudo.
    pub fn user(&self) -> Result<User, Skip> {
        self.need_root()?;
        let account = nix::unistd::User::from_name(TEST_USER).expect("read the accounts");
        let account = account
            .ok_or_else(|| Skip::new(format!("no user {TEST_USER}: `cargo xtask test` adds it")))?;
        let (uid, gid) = (account.uid.as_raw(), account.gid.as_raw());
        let home = self.fresh_path("home");
        fs::create_dir(&home).expect("make the user's folder");
        chown(&home, Some(uid), Some(gid)).expect("give the user its folder");
        Ok(User {
            uid,
            gid,
            home,
            setpriv: program("setpriv")?,
            _sudo_rule: None,
        })
    }

    /// The test user, who may run [`Test::binary`] and nothing else through sudo until dropped.
    ///
    /// The rule also expires by itself, in case the tests are killed.
    pub fn user_with_sudo(&self) -> Result<User, Skip> {
        let user = self.user()?;
        program("sudo")?;
        let date = ["-u", "-d", "+15 minutes", "+%Y%m%d%H%M%SZ"];
        let expiry = Finished::of(Command::new("date").args(date)).succeeded();
        let rule = format!(
            "{TEST_USER} ALL = (root) NOTAFTER={} NOPASSWD: {}\n",
            expiry.stdout.trim(),
            self.binary().display()
        );
        let mut file = NamedTempFile::with_prefix_in("xprof-test-", "/etc/sudoers.d")
            .expect("add a file to /etc/sudoers.d");
        file.write_all(rule.as_bytes()).expect("write the rule");
        fs::set_permissions(&file, Permissions::from_mode(0o440)).expect("protect the rule");
        Ok(User {
            _sudo_rule: Some(file),
            ..user
        })
    }
}

impl User {
    /// `command` as this user, in its folder, with a login's environment and the variables that
    /// `command` sets. The process that starts becomes `command`: there is none in between.
    pub fn run(&self, command: &Command) -> Command {
        let mut wrapped = Command::new(&self.setpriv);
        wrapped.arg(format!("--reuid={}", self.uid));
        wrapped.arg(format!("--regid={}", self.gid));
        wrapped.args(["--init-groups", "--"]);
        wrapped.current_dir(&self.home).env_clear();
        wrapped.env("HOME", &self.home).env("LANG", "C.UTF-8");
        wrapped.env("USER", TEST_USER).env("LOGNAME", TEST_USER);
        wrapped.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        crate::profile::append(&mut wrapped, command);
        wrapped
    }
}
