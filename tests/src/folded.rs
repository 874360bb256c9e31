//! The output of `xprof export --format folded`.

use std::cmp::Reverse;
use std::fmt;

/// Stacks and their weights. It displays as its heaviest stacks.
#[derive(Clone, Debug)]
pub struct Folded {
    pub stacks: Vec<Stack>,
}

#[derive(Clone, Debug)]
pub struct Stack {
    /// Root first.
    pub frames: Vec<String>,
    pub weight: u64,
}

/// The `name`, `file` and `line` of `name (file:line)`.
fn split_place(frame: &str) -> Option<(&str, &str, u32)> {
    let (name, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    let (file, line) = place.rsplit_once(':')?;
    Some((name, file, line.parse().ok()?))
}

impl Stack {
    /// The frames without their `(file:line)`.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        (self.frames.iter()).map(|frame| split_place(frame).map_or(frame.as_str(), |place| place.0))
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|frame| frame == name)
    }

    /// Whether these functions appear in this order, with any others between them.
    pub fn has_in_order(&self, names: &[&str]) -> bool {
        let mut frames = self.names();
        (names.iter()).all(|name| frames.any(|frame| frame == *name))
    }

    /// Whether each of these functions calls the next, with none between them.
    pub fn has_chain(&self, names: &[&str]) -> bool {
        let frames: Vec<&str> = self.names().collect();
        frames.windows(names.len()).any(|window| window == names)
    }

    /// The file and line of the outermost frame of this function that has them.
    pub fn place(&self, name: &str) -> Option<(&str, u32)> {
        let mut places = self.frames.iter().filter_map(|frame| split_place(frame));
        let (_, file, line) = places.find(|place| place.0 == name)?;
        Some((file, line))
    }

    /// The names of the frames that are in a file whose path ends with `file`.
    pub fn names_in(&self, file: &str) -> Vec<&str> {
        let places = self.frames.iter().filter_map(|frame| split_place(frame));
        (places.filter_map(|(name, path, _)| path.ends_with(file).then_some(name))).collect()
    }

    pub fn leaf(&self) -> &str {
        self.names().next_back().expect("a stack has a frame")
    }

    pub fn is_truncated(&self) -> bool {
        self.frames[0] == "[truncated]"
    }
}

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Folded {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ')?;
            let frames: Vec<String> = frames.split(';').map(str::to_owned).collect();
            let weight = weight.parse().ok()?;
            (!frames.iter().any(String::is_empty)).then_some(Stack { frames, weight })
        };
        let mut stacks: Vec<Stack> = (text.lines())
            .map(|line| stack(line).unwrap_or_else(|| panic!("not a folded stack: {line:?}")))
            .collect();
        stacks.sort_by_key(|stack| Reverse(stack.weight));
        Folded { stacks }
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|stack| stack.weight).sum()
    }

    /// The total of a weight that is a time.
    pub fn seconds(&self) -> f64 {
        self.total() as f64 / 1e6
    }

    pub fn filter(&self, keep: impl Fn(&Stack) -> bool) -> Folded {
        let stacks = self.stacks.iter().filter(|s| keep(s)).cloned().collect();
        Folded { stacks }
    }

    /// The stacks that have a frame of this function.
    pub fn with(&self, name: &str) -> Folded {
        self.filter(|stack| stack.has(name))
    }

    /// Checks that there are stacks, and that `holds` is true of at least `percent` of their weight.
    #[track_caller]
    pub fn assert_share(&self, percent: f64, what: &str, holds: impl Fn(&Stack) -> bool) {
        assert!(self.total() > 0, "no stacks in which to look for: {what}");
        let others = self.filter(|stack| !holds(stack));
        let share = 100.0 - 100.0 * others.total() as f64 / self.total() as f64;
        assert!(
            share >= percent,
            "{what}: true of {share:.2}%, not {percent}%. The others:\n{others}"
        );
    }

    /// Checks that there are stacks, and that `holds` is true of them all.
    #[track_caller]
    pub fn assert_all(&self, what: &str, holds: impl Fn(&Stack) -> bool) {
        self.assert_share(100.0, what, holds);
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const STACKS: usize = 12;
        const END_FRAMES: usize = 30;
        for Stack { frames, weight } in self.stacks.iter().take(STACKS) {
            if frames.len() <= 2 * END_FRAMES {
                writeln!(f, "{weight:>10} {}", frames.join(";"))?;
            } else {
                let root = frames[..END_FRAMES].join(";");
                let leaf = frames[frames.len() - END_FRAMES..].join(";");
                writeln!(
                    f,
                    "{weight:>10} {root};... {} in all ...;{leaf}",
                    frames.len()
                )?;
            }
        }
        write!(f, "{:>10} in {} stacks", self.total(), self.stacks.len())
    }
}
