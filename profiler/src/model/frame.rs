//! One line of a stack, by name.

/// What kind of code a frame stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Python,
    Native,
    /// A native function that the compiler inlined into the frame before it.
    Inlined,
    /// No code, but a statement about the stack, such as `[truncated]`.
    Marker,
}

/// A function, and a place in it. All text comes from the job and is untrusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// The qualified Python name, the demangled symbol, or `library+0xoffset`.
    pub name: String,
    /// The path of the ELF file that holds a native frame.
    pub library: Option<String>,
    pub file: Option<String>,
    /// The line that is running, or that makes the call.
    pub line: Option<u32>,
    /// Part of the interpreter's own machinery, which views hide unless asked.
    pub plumbing: bool,
}

impl Frame {
    /// The first frame of a stack that could not be followed to its root.
    pub const TRUNCATED: &str = "[truncated]";
    /// The only frame of time for which no stack was taken.
    pub const UNSAMPLED: &str = "[unsampled]";

    pub fn marker(name: &str) -> Frame {
        Frame {
            kind: FrameKind::Marker,
            name: name.to_owned(),
            library: None,
            file: None,
            line: None,
            plumbing: false,
        }
    }
}
