//! Names native addresses. The function's name comes from the symbol tables, and its file, line
//! and inlined callees from debug data.

use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};

use super::functions::Functions;
use super::{debug_file, names};
use crate::model::{Address, Frame, FrameKind};
use crate::target::{Mapping, Module};

pub struct Symbols {
    functions: Functions,
    /// The symbols of the file that the module's debug data were split off to, and that file.
    split: Option<(Functions, Module)>,
    dwarf: Option<(Symbolizer, Source<'static>)>,
}

impl Symbols {
    pub fn new(module: &Module) -> Symbols {
        let functions = |it: &Module| it.elf().as_ref().map(Functions::new).unwrap_or_default();
        let has_own = module.elf().is_some_and(|it| debug_file::has_dwarf(&it));
        let split = (!has_own).then(|| debug_file::find(module)).flatten();
        let dwarf = has_own.then_some(module).or(split.as_ref()).map(|it| {
            let symbolizer = Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .set_debug_dirs(Some::<[&Path; 0]>([]));
            // By descriptor: the path may by now lead to another file, or lie in a container.
            let source = Elf::new(format!("/proc/self/fd/{}", it.file.as_raw_fd()));
            (symbolizer.build(), Source::Elf(source))
        });
        Symbols {
            functions: functions(module),
            split: split.map(|it| (functions(&it), it)),
            dwarf,
        }
    }

    /// The function at `address`, then those inlined into it there. `function` is where the unwind
    /// data say that it begins.
    pub fn frames(&mut self, module: &Module, address: u64, function: Option<u64>) -> Vec<Frame> {
        // The parser of debug data is given whatever bytes a job has mapped.
        let found = catch_unwind(AssertUnwindSafe(|| self.look_up(module, address, function)));
        found.unwrap_or_else(|_| {
            self.dwarf = None;
            self.look_up(module, address, function)
        })
    }

    fn look_up(&self, module: &Module, address: u64, function: Option<u64>) -> Vec<Frame> {
        let split = self.split.iter().map(|(functions, file)| (file, functions));
        let symbol = ([(module, &self.functions)].into_iter().chain(split))
            .find_map(|(file, it)| it.name(&file.elf()?, address, function.unwrap_or(0)));
        let debug = self.dwarf.as_ref().and_then(|(symbolizer, source)| {
            let found = symbolizer.symbolize_single(source, Input::VirtOffset(address));
            found.ok()?.into_sym()
        });
        let described = (debug.as_ref()).filter(|it| !it.name.is_empty() && it.size > Some(0));
        let name = match (symbol, described) {
            (Some(symbol), _) => names::readable(&String::from_utf8_lossy(symbol)),
            (None, Some(described)) => names::readable(&described.name),
            (None, None) => offset_name(&module.path, function.unwrap_or(address)),
        };

        let frame = |kind, name, place: Option<&CodeInfo>| Frame {
            kind,
            name,
            library: Some(module.path.to_string_lossy().into_owned()),
            file: place.map(|it| it.to_path().to_string_lossy().into_owned()),
            line: place.and_then(|it| it.line).filter(|&line| line > 0),
            plumbing: false,
        };
        let place = debug.as_ref().and_then(|it| it.code_info.as_deref());
        let inlined = (debug.iter().flat_map(|it| &it.inlined)).map(|it| {
            frame(
                FrameKind::Inlined,
                names::readable(&it.name),
                it.code_info.as_ref(),
            )
        });
        [frame(FrameKind::Native, name, place)]
            .into_iter()
            .chain(inlined)
            .collect()
    }
}

/// A native frame with nothing but a name.
pub fn bare(name: String, mapping: Option<&Mapping>) -> Frame {
    let path = mapping.and_then(|it| it.path.as_ref());
    Frame {
        kind: FrameKind::Native,
        library: path.map(|it| it.to_string_lossy().into_owned()),
        name,
        ..Frame::marker("")
    }
}

/// The frame of an address that lies in no ELF file that could be read.
pub fn without_module(address: Address, mapping: Option<&Mapping>) -> Frame {
    match mapping.map(|it| (it, &it.path)) {
        Some((it, Some(path))) => bare(offset_name(path, it.own_address(address)), mapping),
        Some((_, None)) => bare("[generated code]".to_owned(), None),
        None => Frame::marker("[unknown]"),
    }
}

fn offset_name(path: &Path, offset: u64) -> String {
    let name = path.file_name().unwrap_or_default();
    format!("{}+{offset:#x}", name.display())
}
