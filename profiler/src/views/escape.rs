//! Keeps text from a job or a file from acting on the terminal that shows it.

use std::borrow::Cow;

/// Whether `c` would move the cursor, start an escape sequence, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}'
                | '\u{200e}'
                | '\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}'
                | '\u{fffe}'
                | '\u{ffff}'
        )
}

/// `text` on one line, with each unprintable character spelled out, as in `\n` or `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unprintable(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_out_controls_and_bidi_overrides() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}b"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}b"
        );
    }

    #[test]
    fn leaves_other_text_alone() {
        assert_eq!(printable("größe 训练 'a\\b'"), "größe 训练 'a\\b'");
    }
}
