//! The user who ran xprof through sudo.

use std::env;
use std::ffi::{CString, OsString};

use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgroups, setresgid, setresuid};

use super::Error;

pub struct Invoker {
    uid: Uid,
    gid: Gid,
    /// Absent for a user that the password database does not know.
    account: Option<User>,
}

impl Invoker {
    /// The user behind sudo, if this process is root and that user is not.
    pub fn find() -> Option<Invoker> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let uid = Uid::from_raw(number("SUDO_UID")?);
        if !geteuid().is_root() || uid.is_root() {
            return None;
        }
        // Several names can share a number.
        let named = env::var("SUDO_USER").ok();
        let named = named.and_then(|name| User::from_name(&name).ok().flatten());
        let account = named
            .filter(|user| user.uid == uid)
            .or_else(|| User::from_uid(uid).ok().flatten());
        let gid = number("SUDO_GID").map(Gid::from_raw);
        let gid = gid.or(account.as_ref().map(|user| user.gid));
        Some(Invoker {
            uid,
            gid: gid.unwrap_or(Gid::from_raw(uid.as_raw())),
            account,
        })
    }

    /// Gives up root for good, and takes the user's ids and groups.
    pub(super) fn assume(&self) -> Result<(), Error> {
        let account = self.account.as_ref();
        match account.and_then(|user| Some((CString::new(&*user.name).ok()?, user.gid))) {
            Some((name, gid)) => initgroups(&name, gid),
            None => setgroups(&[self.gid]),
        }
        .and_then(|()| setresgid(self.gid, self.gid, self.gid))
        .and_then(|()| setresuid(self.uid, self.uid, self.uid))
        .map_err(|errno| Error::Invoker {
            uid: self.uid.as_raw(),
            source: errno.into(),
        })
    }

    /// The variables that sudo has set to root's values, with the user's.
    pub(super) fn variables(&self) -> Vec<(&'static str, OsString)> {
        let Some(user) = &self.account else {
            return Vec::new();
        };
        vec![
            ("HOME", user.dir.clone().into()),
            ("USER", user.name.clone().into()),
            ("LOGNAME", user.name.clone().into()),
            ("SHELL", user.shell.clone().into()),
        ]
    }
}
