//! Merges native and Python frames into the order of their calls.
//!
//! Each *run* of Python frames is executed by one native frame of the interpreter's eval loop,
//! and goes right below it. From 3.11 the run's outermost frame has an anchor inside that native
//! frame. Before, every Python frame has an eval frame of its own, and they are counted off.

use super::unwind::NativeFrame;
use crate::capture::PythonStack;

/// An index into the native or the Python frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    Native(usize),
    Python(usize),
}

/// The frames outermost first, and whether they reach the root. Both inputs are innermost first.
pub fn interleave(
    native: &[NativeFrame],
    native_is_rooted: bool,
    python: &PythonStack,
    is_eval: impl FnMut(&NativeFrame) -> bool,
) -> (Vec<Piece>, bool) {
    let evals = native.iter().map(is_eval).enumerate();
    let evals: Vec<usize> = evals.filter_map(|(at, is)| is.then_some(at)).collect();
    let is_rooted = native_is_rooted && !python.cut;
    // For each Python frame, how many native frames lie below it.
    let depths = if python.is_anchored {
        by_anchor(native, &evals, python)
    } else {
        by_count(native.len(), &evals, python.frames.len(), is_rooted)
    };

    // Native frames above a cut in the Python frames would hide that something is missing.
    let kept = match depths.last() {
        Some(&depth) if python.cut => depth,
        _ => native.len(),
    };
    let mut pieces = Vec::with_capacity(kept + depths.len());
    let mut next = 0;
    for (index, &depth) in depths.iter().enumerate() {
        pieces.extend((next..depth).map(Piece::Native));
        pieces.push(Piece::Python(index));
        next = next.max(depth);
    }
    pieces.extend((next..kept).map(Piece::Native));
    pieces.reverse();
    // An eval loop has no frame only while it begins or ends.
    let is_unread = python.frames.is_empty() && evals.len() > usize::from(!python.is_unread);
    (pieces, is_rooted && !is_unread)
}

fn by_anchor(native: &[NativeFrame], evals: &[usize], python: &PythonStack) -> Vec<usize> {
    let mut depths = Vec::with_capacity(python.frames.len());
    let mut depth = 0;
    for run in python.frames.split_inclusive(|it| it.anchor.is_some()) {
        let found = match run.last().and_then(|it| it.anchor) {
            Some(anchor) => (depth..native.len())
                .find(|&at| native[at].stack.contains(&anchor.0))
                // A frame whose caller was searched for may have swallowed the eval frame.
                .map(|at| at + usize::from(native[at].guessed)),
            // The cut has taken its anchor.
            None => (evals.iter().copied()).find(|&at| at > depth || depths.is_empty()),
        };
        depth = found.unwrap_or(native.len());
        depths.extend(run.iter().map(|_| depth));
    }
    depths
}

/// The innermost eval frame may not have its Python frame yet, so it is best to count from the
/// root, where there is one.
fn by_count(natives: usize, evals: &[usize], frames: usize, is_rooted: bool) -> Vec<usize> {
    let depth = |index: usize| match is_rooted {
        true => evals.get((index + evals.len()).saturating_sub(frames)),
        false => evals.get(index),
    };
    (0..frames)
        .map(|index| depth(index).copied().unwrap_or(natives))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::capture::PythonFrame;
    use crate::model::Address;
    use crate::target::python::Code;

    /// `native` has a letter for each frame, innermost first, `E` being the eval loop, or `A`
    /// in a version with anchors. Each Python frame
    /// is shown as its index, and anchored in the native frame with the given index.
    fn merged(native: &str, is_rooted: bool, anchors: &[Option<u64>], cut: bool) -> (String, bool) {
        let frames: Vec<NativeFrame> = (native.bytes().zip(0..))
            .map(|(letter, at)| NativeFrame {
                address: Address(letter.into()),
                stack: at * 100..at * 100 + 100,
                guessed: false,
            })
            .collect();
        let code = Arc::new(Code {
            id: 0,
            name: String::new(),
            file: String::new(),
            lines: None,
        });
        let frame = |anchor: &Option<u64>| PythonFrame {
            code: code.clone(),
            position: 0,
            anchor: anchor.map(|at| Address(at * 100 + 40)),
        };
        let python = PythonStack {
            frames: anchors.iter().map(frame).collect(),
            is_anchored: native.contains('A') || anchors.iter().any(Option::is_some),
            is_unread: false,
            cut,
            holds_gil: true,
        };
        let is_eval = |it: &NativeFrame| matches!(it.address.0 as u8, b'E' | b'A');
        let (pieces, is_whole) = interleave(&frames, is_rooted, &python, is_eval);
        let show = |piece| match piece {
            Piece::Native(at) => native[at..=at].to_owned(),
            Piece::Python(at) => at.to_string(),
        };
        (pieces.into_iter().map(show).collect(), is_whole)
    }

    #[test]
    fn runs_go_below_their_anchors_even_with_no_eval_frame_to_count() {
        let anchors = [Some(1), None, Some(3)];
        assert_eq!(
            merged("axcym", true, &anchors, false),
            ("my21cx0a".into(), true)
        );
    }

    #[test]
    fn counting_starts_at_the_root() {
        assert_eq!(merged("aEcEm", true, &[None; 2], false).0, "mE1cE0a");
        assert_eq!(merged("EbEcEm", true, &[None; 2], false).0, "mE1cE0bE");
    }

    #[test]
    fn python_frames_appear_where_unwinding_failed() {
        let expected = ("21cE0a".to_owned(), false);
        assert_eq!(
            merged("aEc", false, &[Some(1), None, Some(9)], false),
            expected
        );
        assert_eq!(merged("aEc", false, &[None; 3], false), expected);
    }

    #[test]
    fn missing_python_frames_make_the_stack_truncated() {
        assert_eq!(
            merged("aEcEEm", true, &[None; 2], true),
            ("1cE0a".into(), false)
        );
        assert_eq!(
            merged("aAm", true, &[None; 3], true),
            ("210a".into(), false)
        );
        let anchors = [Some(1), None];
        assert_eq!(
            merged("aEcEm", true, &anchors, true),
            ("1cE0a".into(), false)
        );
        assert_eq!(merged("aEcEm", true, &[], false), ("mEcEa".into(), false));
    }
}
