//! Commands for the user to type.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::views::printable;

/// `word` as a shell needs it, with no character that a terminal would act on.
pub fn word(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    match word.as_ref().to_str() {
        Some(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.to_owned(),
        Some(text) if printable(text) == text => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let mut quoted = "$'".to_owned();
            for byte in bytes {
                if is_plain(byte) {
                    quoted.push(char::from(*byte));
                } else {
                    let _ = write!(quoted, "\\{byte:03o}");
                }
            }
            quoted + "'"
        }
    }
}

/// A path as an argument that cannot be taken for an option.
pub fn path(path: &Path) -> String {
    if path.as_os_str().as_bytes().starts_with(b"-") {
        word(Path::new(".").join(path))
    } else {
        word(path)
    }
}

pub fn line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    words.into_iter().map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        let words: [&[u8]; 6] = [b"a.b", b"", b"it's $x *", b"\x1b[2J\n1", b"\xff'", b"~"];
        let quoted = line(words.map(OsStr::from_bytes));
        assert_eq!(printable(&quoted), quoted);
        let script = format!(r"printf '%s\0' {quoted}");
        let echoed = Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(echoed.stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn a_path_is_never_an_option() {
        assert_eq!(path("-a.xprof".as_ref()), "./-a.xprof");
    }
}
