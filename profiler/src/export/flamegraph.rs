//! A flame graph in SVG, drawn by inferno.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};

use super::folded;
use crate::analysis::{Stacks, Step, Tree, Weight};
use crate::model::{Frame, FrameKind};

/// A frame narrower than one part in this many is not drawn: it stays blank above its caller.
const NARROWEST: u64 = 10_000;
/// inferno takes its input as text, which grows with the square of a stack's depth. Beyond this
/// the graph is made coarser and lower.
const MAX_TEXT: usize = 128 << 20;
/// Stands for the roots that are too narrow to draw.
const OTHER: &str = "[other]";

pub fn write(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let (what, unit) = match stacks.weight {
        Weight::Cpu => ("CPU time", "µs"),
        Weight::Wall => ("wall time", "µs"),
        Weight::Gil => ("time holding the GIL", "µs"),
        Weight::Calls => ("probed calls", "calls"),
    };
    if stacks.rows.is_empty() {
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60"><rect width="100%" height="100%" fill="white"/><text x="300" y="35" text-anchor="middle" font-family="monospace">Nothing to draw: the recording holds no {what}.</text></svg>"#
        );
    }

    let mut palette = PaletteMap::default();
    palette.insert("", color(&Frame::marker("")));
    palette.insert(OTHER, color(&Frame::marker(OTHER)));
    let (tree, own) = stacks.merged(|frame| {
        let name = folded::name(frame);
        palette.insert(&name, color(frame));
        Some(name)
    });
    let (mut least, mut depth) = ((stacks.total() / NARROWEST).max(1), 4096);
    let text = loop {
        match fold(&tree, &own, least, depth) {
            Some(text) => break text,
            None => (least, depth) = (least.saturating_mul(2), depth / 2),
        }
    };

    let mut options = Options::default();
    options.title = format!("xprof: {what}");
    let total = match stacks.weight {
        Weight::Calls => format!("{} calls", stacks.total()),
        _ => format!(
            "{:.2} s, estimated from samples",
            stacks.total() as f64 / 1e6
        ),
    };
    let incomplete = if stacks.profile.is_complete() {
        ""
    } else {
        ", from an incomplete recording"
    };
    options.subtitle = Some(format!(
        "{total}{incomplete}. Blue is Python, orange is native code."
    ));
    options.count_name = unit.to_owned();
    options.name_type = "Frame:".to_owned();
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(250, 250, 250)));
    options.stroke_color = StrokeColor::Color(Color::new(250, 250, 250));
    options.palette_map = Some(&mut palette);
    // Imports make a few very tall towers, under which a page would open on blank space.
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    // Keeps our order, reversed. Sorted as text, `f2` would split `f` from `f;g`.
    options.flame_chart = true;
    from_lines(&mut options, text.lines().rev(), out)
}

/// Folded lines of the frames that weigh at least `least` and are at most `depth` deep, with the
/// weight of the others given to their callers. `None` if that is more than [`MAX_TEXT`].
fn fold(tree: &Tree<String>, own: &[u64], least: u64, depth: usize) -> Option<String> {
    let totals = tree.totals(own);
    let mut text = String::new();
    // inferno's sum of all weights must not overflow.
    let mut room = i64::MAX as u64;
    let mut line = |path: &[&str], weight: u64| {
        let weight = weight.min(room);
        room -= weight;
        if weight > 0 {
            text += &format!("{} {weight}\n", path.join(";"));
        }
        (text.len() <= MAX_TEXT).then_some(())
    };
    let mut path: Vec<&str> = Vec::new();
    // What is not in a drawn frame below each frame of `path`, and first what is in none at all.
    let mut rest = vec![0u64];
    let mut undrawn_depth = 0;
    for step in tree.walk(|node| tree.leaf(node)) {
        match step {
            Step::Enter(_) if undrawn_depth > 0 => undrawn_depth += 1,
            Step::Enter(node) if totals[node.index()] < least || path.len() >= depth => {
                undrawn_depth = 1;
                rest[path.len()] = rest[path.len()].saturating_add(totals[node.index()]);
            }
            Step::Enter(node) => {
                path.push(tree.leaf(node));
                rest.push(own[node.index()]);
            }
            Step::Leave(_) if undrawn_depth > 0 => undrawn_depth -= 1,
            Step::Leave(_) => {
                line(&path, rest[path.len()])?;
                path.pop();
                rest.pop();
            }
        }
    }
    line(&[OTHER], rest[0])?;
    Some(text)
}

/// The hue tells the kind of frame, and the shade tells neighbours apart.
fn color(frame: &Frame) -> Color {
    let shade = (crc32fast::hash(frame.name.as_bytes()) % 40) as u8;
    match frame.kind {
        FrameKind::Python => Color::new(105 + shade, 170 + shade, 240),
        FrameKind::Native => Color::new(245, 150 + shade, 70 + shade),
        FrameKind::Inlined => Color::new(250, 200 + shade / 2, 140 + shade),
        FrameKind::Marker => Color::new(200, 200, 200),
    }
}
