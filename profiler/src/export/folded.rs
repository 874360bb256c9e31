//! Folded stacks: a line `frame;frame;... weight` for each distinct stack, root first.

use std::io::{self, Write};

use crate::analysis::{Stacks, Step};
use crate::model::Frame;
use crate::views::{frame_text, printable};

pub fn write(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let (tree, own) = stacks.merged(|frame| Some(name(frame)));
    let mut path: Vec<&str> = Vec::new();
    for step in tree.walk(|node| tree.leaf(node)) {
        let Step::Enter(node) = step else {
            path.pop();
            continue;
        };
        path.push(tree.leaf(node));
        if own[node.index()] > 0 {
            writeln!(out, "{} {}", path.join(";"), own[node.index()])?;
        }
    }
    Ok(())
}

/// The frame's text, changed where the readers of this format would take it for something else.
///
/// The format has no escapes, so a character is replaced by its spelling, as in `\u{3b}` for `;`.
pub(super) fn name(frame: &Frame) -> String {
    let text = frame_text(frame);
    let mut name = printable(text.trim()).replace(';', r"\u{3b}");
    if name.is_empty() {
        return "[unnamed]".to_owned();
    }
    // A comment.
    if name.starts_with('#') {
        name.replace_range(..1, r"\u{23}");
    }
    // A last word that is a number: the first weight of a differential profile.
    if let Some((before, last)) = name.rsplit_once(' ')
        && last.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        name = format!(r"{before}\u{{20}}{last}");
    }
    // An annotation, which is not shown.
    if ["_[k]", "_[w]", "_[i]", "_[j]"]
        .iter()
        .any(|end| name.ends_with(end))
    {
        name.replace_range(name.len() - 1.., r"\u{5d}");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_syntax() {
        for (raw, escaped) in [
            ("<[u8; 4]>::eq", r"<[u8\u{3b} 4]>::eq"),
            ("a 1\nb", r"a 1\nb"),
            ("# note", r"\u{23} note"),
            ("worker 12", r"worker\u{20}12"),
            ("read_[k]", r"read_[k\u{5d}"),
            (" ", "[unnamed]"),
            ("operator[](int) const", "operator[](int) const"),
        ] {
            assert_eq!(name(&Frame::marker(raw)), escaped);
        }
    }
}
