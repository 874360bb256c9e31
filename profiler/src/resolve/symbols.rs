//! Names native addresses. The function's name comes from the symbol tables, and its file, line
//! and inlined callees from debug data.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use super::{debug_file, names};
use crate::model::{Address, Frame, FrameKind};
use crate::target::{Mapping, Module};

pub struct Symbols {
    symbolizer: Symbolizer,
    /// The files whose symbol tables are searched, in order.
    tables: Vec<Source<'static>>,
    dwarf: Option<Source<'static>>,
    /// Keeps its path in `/proc` valid.
    _debug_file: Option<File>,
}

impl Symbols {
    pub fn new(module: &Module) -> Symbols {
        let has_own = module.elf().is_some_and(|it| debug_file::has_dwarf(&it));
        let debug_file = (!has_own).then(|| debug_file::find(module)).flatten();
        // By descriptor, since the path may by now lead to another file, or lie in a container.
        let source = |file: &File, debug_syms| {
            let mut source = Elf::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
            source.debug_syms = debug_syms;
            Source::Elf(source)
        };
        let files = [&module.file].into_iter().chain(&debug_file);
        let tables = files.map(|file| source(file, false)).collect();
        let dwarf = has_own.then_some(&module.file).or(debug_file.as_ref());
        Symbols {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .set_debug_dirs(Some::<[&Path; 0]>([]))
                .build(),
            tables,
            dwarf: dwarf.map(|file| source(file, true)),
            _debug_file: debug_file,
        }
    }

    /// The function at `address`, then those inlined into it there. `function` is where the unwind
    /// data say that it begins.
    pub fn frames(&mut self, module: &Module, address: u64, function: Option<u64>) -> Vec<Frame> {
        // The parsers are given whatever bytes a job has mapped.
        let found = catch_unwind(AssertUnwindSafe(|| self.look_up(module, address, function)));
        found.unwrap_or_else(|_| {
            (self.tables, self.dwarf) = (Vec::new(), None);
            self.look_up(module, address, function)
        })
    }

    fn look_up(&self, module: &Module, address: u64, function: Option<u64>) -> Vec<Frame> {
        let find = |source| {
            let found = (self.symbolizer).symbolize_single(source, Input::VirtOffset(address));
            found.ok()?.into_sym()
        };
        // A symbol with no size is taken to reach to the next, over functions that have none.
        let is_its = |it: &Sym| {
            let is_sized = it.size.is_some_and(|size| size > 0);
            !it.name.is_empty() && (is_sized || function.is_none_or(|start| start <= it.addr))
        };
        let symbol = self.tables.iter().find_map(|it| find(it).filter(is_its));
        let debug = self.dwarf.as_ref().and_then(find);
        let name = match symbol.as_ref().or(debug.as_ref().filter(|it| is_its(it))) {
            Some(symbol) => names::readable(&symbol.name),
            None => offset_name(&module.path, function.unwrap_or(address)),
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
