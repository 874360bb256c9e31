//! How frames, numbers and names are put into words.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::analysis::{Micros, Process, Profile};
use crate::model::{Frame, FrameKind};

/// `name (file:line)`, less what the frame does not have.
pub fn frame_text(frame: &Frame) -> String {
    located(&frame.name, frame.file.as_deref(), frame.line)
}

/// A frame in little room: a shorter path, and for a native function its library.
pub fn short_frame(frame: &Frame) -> String {
    let name = clip(&frame.name, 72);
    if frame.kind == FrameKind::Python {
        return located(&name, frame.file.as_deref().map(short_path), frame.line);
    }
    let library = frame.library.as_deref().map(base_name);
    // A frame with no symbol already begins with its library.
    located(
        &name,
        library.filter(|library| !name.starts_with(&format!("{library}+"))),
        None,
    )
}

/// Like [`short_frame`], but with the source line of a native frame where that is known.
pub fn short_line(frame: &Frame) -> String {
    match &frame.file {
        Some(file) if frame.kind != FrameKind::Python => {
            located(&clip(&frame.name, 72), Some(base_name(file)), frame.line)
        }
        _ => short_frame(frame),
    }
}

fn located(name: &str, file: Option<&str>, line: Option<u32>) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!("{name} ({file}:{line})"),
        (Some(file), None) => format!("{name} ({file})"),
        (None, _) => name.to_owned(),
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path from the package on, or of a long one outside any package its last two parts.
fn short_path(path: &str) -> &str {
    for folder in ["/site-packages/", "/dist-packages/"] {
        if let Some((_, inside)) = path.rsplit_once(folder) {
            return inside;
        }
    }
    let standard = path.rsplit_once("/lib/python3");
    if let Some((_, inside)) = standard.and_then(|(_, rest)| rest.split_once('/')) {
        return inside;
    }
    match path.rmatch_indices('/').nth(1) {
        Some((slash, _)) if path.len() > 40 => &path[slash + 1..],
        _ => path,
    }
}

/// `text`, with an ellipsis in place of what is beyond `width` characters.
pub fn clip(text: &str, width: usize) -> String {
    if text.chars().nth(width).is_none() {
        return text.to_owned();
    }
    text.chars().take(width - 1).chain(['…']).collect()
}

/// The command line without the program's folder, so that there is room for its arguments.
pub fn short_command(process: &Process) -> String {
    let mut words = process.command.iter().map(String::as_str);
    let program = words.next().map(base_name);
    let words = words.map(|word| {
        if word.starts_with('/') {
            short_path(word)
        } else {
            word
        }
    });
    clip(
        &program
            .into_iter()
            .chain(words)
            .collect::<Vec<_>>()
            .join(" "),
        64,
    )
}

/// The pid, and the host too if `with_host`.
pub fn process_name(profile: &Profile, process: &Process, with_host: bool) -> String {
    let pid = or_unknown(process.pid);
    match profile.host(process) {
        Some(host) if with_host => format!("{}:{pid}", clip(host, 32)),
        _ => pid,
    }
}

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// `number` with its thousands marked.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (at, digit) in digits.char_indices() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Such as `1 thread` or `3 processes`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number as u64))
}

/// Seconds to two places. Only nothing at all reads as zero.
pub fn seconds(time: Micros) -> String {
    match time.0 {
        0 => "0".to_owned(),
        1..5_000 => "<0.01".to_owned(),
        _ => format!("{:.2}", time.seconds()),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.05 => "<0.1%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

/// The first `most` of `items`, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let first: Vec<String> = items
        .by_ref()
        .take(most)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// The distinct `items` in order, as [`listed`] gives them.
pub fn distinct<T: Ord + ToString>(items: impl Iterator<Item = T>) -> String {
    listed(items.collect::<BTreeSet<T>>(), 4)
}

/// Such as `SIGSEGV`.
pub fn signal_name(number: u8) -> String {
    /// As the C library and `kill -l` number them.
    const SIGRTMIN: u8 = 34;
    match Signal::try_from(i32::from(number)) {
        Ok(signal) => signal.as_str().to_owned(),
        Err(_) if number == SIGRTMIN => "SIGRTMIN".to_owned(),
        Err(_) if number > SIGRTMIN => format!("SIGRTMIN+{}", number - SIGRTMIN),
        Err(_) => format!("SIG{number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_begin_at_their_package() {
        assert_eq!(
            short_path("/e/lib/python3.12/site-packages/torch/nn.py"),
            "torch/nn.py"
        );
        assert_eq!(
            short_path("/usr/lib/python3.11/json/decoder.py"),
            "json/decoder.py"
        );
        assert_eq!(short_path("/home/u/train.py"), "/home/u/train.py");
        assert_eq!(
            short_path(&format!("/{}/src/a.py", "x".repeat(40))),
            "src/a.py"
        );
    }

    #[test]
    fn small_figures_do_not_read_as_zero() {
        assert_eq!(
            [0, 1, 6_000].map(|us| seconds(Micros(us))),
            ["0", "<0.01", "0.01"]
        );
        assert_eq!(
            [0, 1, 500].map(|n| percent(n, 10_000)),
            ["0.0%", "<0.1%", "5.0%"]
        );
        assert_eq!(
            [7, 1_000, 12_345_678].map(count),
            ["7", "1,000", "12,345,678"]
        );
    }

    #[test]
    fn every_signal_has_a_name() {
        assert_eq!(
            [11, 32, 34, 36].map(signal_name),
            ["SIGSEGV", "SIG32", "SIGRTMIN", "SIGRTMIN+2"]
        );
    }
}
