//! Building the C, C++ and assembly workloads.

use std::path::PathBuf;
use std::process::Command;

use crate::{Finished, Skip, Test, program};

impl Test {
    /// Builds workloads into `output` in the test's folder: optimized, with no frame pointers,
    /// and with no debug data unless `flags` ask for them. `flags` come last, so they may link.
    pub fn compile(&self, output: &str, sources: &[&str], flags: &[&str]) -> Result<PathBuf, Skip> {
        let is_cxx = sources.iter().any(|source| source.ends_with(".cpp"));
        let compiler = program(if is_cxx { "g++" } else { "gcc" })?;
        Ok(self.compile_with(Command::new(compiler), output, sources, flags))
    }

    /// Like [`Test::compile`], with another compiler, such as [`crate::Mpi::compiler`].
    #[track_caller]
    pub fn compile_with(
        &self,
        mut compiler: Command,
        output: &str,
        sources: &[&str],
        flags: &[&str],
    ) -> PathBuf {
        let output = self.path(output);
        compiler.current_dir(self.dir());
        compiler.args([
            "-O2",
            "-fomit-frame-pointer",
            "-pthread",
            "-Wall",
            "-Werror",
        ]);
        compiler.args(sources.iter().map(|source| self.workload(source)));
        Finished::of(compiler.arg("-o").arg(&output).args(flags)).succeeded();
        output
    }
}
