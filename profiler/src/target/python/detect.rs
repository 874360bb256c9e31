//! Recognizes CPython in an ELF file by its symbols and data, whatever the file is called.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::SHT_SYMTAB;
use profiler_common::python::Layout;

use super::layouts;
use crate::target::elf::{Elf, Symbol};

/// The interpreter that a file holds.
#[derive(Clone, Debug)]
pub struct Python {
    /// Such as `3.12.1`.
    pub version: Option<String>,
    /// Or why its frames cannot be read.
    pub build: Result<Build, &'static str>,
}

/// Addresses are the file's own.
#[derive(Clone, Debug)]
pub struct Build {
    pub minor: u8,
    pub layout: Layout,
    /// Where `_PyRuntime` is.
    pub runtime: u64,
    /// The function that runs bytecode, if it has a symbol.
    pub eval: Option<Range<u64>>,
    /// Whether the file is a program that may have code of its own beside the interpreter's.
    pub embedded: bool,
}

impl Python {
    pub fn detect(file: &Elf, path: &Path) -> Option<Python> {
        let section = file.section(".PyRuntime").map(|(address, _)| address);
        let find = |name| symbol(file, name);
        if section.is_none() && find("Py_GetVersion").is_none() && find("_PyRuntime").is_none() {
            return None;
        }
        let eval = find("_PyEval_EvalFrameDefault").map(|it| it.extent());
        if section.is_none() && eval.is_none() && find("PyEval_EvalFrameEx").is_none() {
            // It only refers to an interpreter, or forwards to one.
            return None;
        }
        let runtime = find("_PyRuntime").map(|it| it.address).or(section);
        let debug_offsets = (runtime.and_then(|address| file.data(address)))
            .filter(|data| data.starts_with(layouts::DEBUG_COOKIE));
        let number = match debug_offsets {
            Some(data) => data.get(layouts::DEBUG_COOKIE.len()..),
            None => find("Py_Version").and_then(|it| file.data(it.address)),
        };
        let version = match number.and_then(<[u8]>::first_chunk) {
            Some(&number) => Some(version_from_number(number)),
            None => version_from_strings(file),
        };

        let build = || {
            let version = version.as_deref().ok_or("its version cannot be told")?;
            let minor = supported_minor(version)?;
            if find("_Py_PrintReferences").is_some() && minor < 13 {
                return Err("builds with --with-trace-refs are not supported");
            }
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            Ok(Build {
                minor,
                layout: layouts::layout(minor, debug_offsets)
                    .ok_or("its debug offsets are missing or make no sense")?,
                runtime: runtime.ok_or("it has no symbol _PyRuntime")?,
                eval,
                embedded: file.is_program() && !name.starts_with(b"python"),
            })
        };
        let build = build();
        Some(Python { version, build })
    }
}

/// A program that embeds the interpreter need not export it.
fn symbol(file: &Elf, name: &str) -> Option<Symbol> {
    let exported = file.exports(name).into_iter().next();
    exported.or_else(|| {
        let table = file.is_program().then(|| file.symbols(SHT_SYMTAB))??;
        let mut named =
            (table.iter()).filter(|it| table.symbol_name(LE, it) == Ok(name.as_bytes()));
        named.find_map(Symbol::defined_by)
    })
}

fn supported_minor(version: &str) -> Result<u8, &'static str> {
    let minor = (version.strip_prefix("3."))
        .and_then(|rest| rest.split('.').next()?.parse().ok())
        .filter(|minor| layouts::MINORS.contains(minor))
        .ok_or("only 3.8 to 3.15 are supported")?;
    // Layouts change until the first release candidate.
    match version.contains(['a', 'b']) {
        true => Err("alpha and beta releases are not supported"),
        false => Ok(minor),
    }
}

/// From `PY_VERSION_HEX`.
fn version_from_number([release, micro, minor, major]: [u8; 4]) -> String {
    let serial = release & 0xf;
    match release >> 4 {
        0xa => format!("{major}.{minor}.{micro}a{serial}"),
        0xb => format!("{major}.{minor}.{micro}b{serial}"),
        0xc => format!("{major}.{minor}.{micro}rc{serial}"),
        _ => format!("{major}.{minor}.{micro}"),
    }
}

/// Before 3.11 the version is only a string. Others look like it (Unicode's 3.2.0, for one), so
/// the minor version comes from the suffix of extension modules, such as `.cpython-39-`.
fn version_from_strings(file: &Elf) -> Option<String> {
    let text = file.section(".rodata").map_or(file.bytes, |(_, data)| data);
    let after = |prefix: &str| -> BTreeSet<&str> {
        let places = memmem::find_iter(text, prefix.as_bytes());
        places
            .filter_map(|at| {
                let rest = &text[at + prefix.len()..];
                let end = memchr::memchr(0, &rest[..rest.len().min(64)])?;
                let rest = str::from_utf8(&rest[..end]).ok()?;
                rest.starts_with(|it: char| it.is_ascii_digit())
                    .then_some(rest)
            })
            .collect()
    };
    let minors: BTreeSet<&str> = (after(".cpython-3").into_iter())
        .filter_map(|rest| rest.split(|it: char| !it.is_ascii_digit()).next())
        .collect();
    let prefix = match Vec::from_iter(minors)[..] {
        [minor] => format!("3.{minor}."),
        [] => "2.7.".to_owned(),
        _ => return None,
    };
    let is_micro =
        |rest: &&str| (rest.chars()).all(|it| it.is_ascii_digit() || "abrc+".contains(it));
    match Vec::from_iter(after(&prefix).into_iter().filter(is_micro))[..] {
        [micro] => Some(format!("{prefix}{micro}")),
        _ if prefix.starts_with('3') => Some(prefix.trim_end_matches('.').to_owned()),
        _ => None,
    }
}
