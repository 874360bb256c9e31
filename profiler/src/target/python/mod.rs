//! CPython: recognizing it in a file, its layouts, and its code objects.

mod code;
mod detect;
mod layouts;
mod lines;
#[cfg(test)]
mod tests;

use profiler_common::python::{Findings, Frame, Interpreter, MAX_STEPS, Memory, Step, Walk};

pub use code::Code;
pub use detect::Python;

/// Walks threads from user space, with the steps that the eBPF side takes.
pub struct Walker {
    walk: Walk,
    frames: Box<profiler_common::python::Frames>,
}

impl Walker {
    pub fn new(interpreter: Interpreter, image: u64) -> Walker {
        let mut walk: Walk = bytemuck::Zeroable::zeroed();
        (walk.interpreter, walk.image) = (interpreter, image);
        let frames = Box::new(bytemuck::Zeroable::zeroed());
        Walker { walk, frames }
    }

    /// The frames of a thread that does not run meanwhile, innermost first. `state` is where its
    /// thread state was last found, or zero, and is kept up to date.
    pub fn walk(
        &mut self,
        memory: &mut impl Memory,
        thread_pointer: u64,
        state: &mut u64,
    ) -> (Findings, &[Frame]) {
        self.walk.begin(memory, thread_pointer, *state);
        for _ in 0..MAX_STEPS {
            if self.walk.step(memory, &mut self.frames) == Step::Done {
                break;
            }
        }
        *state = self.walk.state;
        let findings = self.walk.findings;
        (findings, &self.frames[..findings.frames as usize])
    }
}
