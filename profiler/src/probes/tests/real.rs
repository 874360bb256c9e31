//! The sites in NVIDIA's libraries and in real MPIs, checked against objdump's reading of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use xprof_tests::{Finished, Mpi, Nvidia, Outcome, Skip, program, unit_test};

use crate::model::Api;
use crate::probes::{Role, SiteKind, TABLE, plan};
use crate::sys::map_file;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim(), 16).ok()
}

/// What binutils say of one file.
struct Binutils<'a>(&'a Path);

impl Binutils<'_> {
    fn run(&self, tool: &str, arguments: &[&str]) -> Result<String, Skip> {
        let mut command = Command::new(program(tool)?);
        let done = Finished::of(command.args(arguments).arg(self.0));
        Ok(done.succeeded().stdout)
    }

    /// What to add to a file offset in `.text` to get its address.
    fn bias(&self) -> Result<u64, Skip> {
        let sections = self.run("objdump", &["-h", "-j", ".text"])?;
        let line = sections.lines().find(|it| it.contains(" .text ")).unwrap();
        let fields: Vec<&str> = line.split_whitespace().collect();
        Ok(hex(fields[3]).unwrap() - hex(fields[5]).unwrap())
    }

    /// The ranges of the unwind data.
    fn functions(&self) -> Result<Vec<Range<u64>>, Skip> {
        let frames = self.run("readelf", &["-wN", "--debug-dump=frames"])?;
        let ranges = frames.lines().filter_map(|line| {
            let (start, end) = line.split_once(" pc=")?.1.split_once("..")?;
            Some(hex(start)?..hex(end)?)
        });
        Ok(ranges.collect())
    }

    /// The instructions of one function, by their addresses.
    fn disassemble(&self, function: &Range<u64>) -> Result<BTreeMap<u64, String>, Skip> {
        let start = format!("--start-address={}", function.start);
        let stop = format!("--stop-address={}", function.end);
        let listing = self.run("objdump", &["-d", "--no-show-raw-insn", &start, &stop])?;
        let lines = listing.lines().filter_map(|line| {
            let (address, text) = line.split_once(":\t")?;
            let words: Vec<&str> = text.split_whitespace().collect();
            Some((hex(address)?, words.join(" ")))
        });
        Ok(lines.collect())
    }
}

fn is_emulated(text: &str) -> bool {
    text.starts_with("push %r") || (text.starts_with('j') && !text.contains('*')) || text == "nop"
}

fn is_return(text: &str) -> bool {
    matches!(text, "ret" | "retq" | "repz ret" | "repz retq")
}

fn check(library: &Path, api: Api) -> Outcome {
    let bytes = map_file(&File::open(library).unwrap()).unwrap();
    let plan = plan(&bytes, &Api::ALL).unwrap();
    assert_eq!(plan.apis, [api], "{library:?}");
    assert_eq!(plan.skipped, [], "{library:?}");

    let binutils = Binutils(library);
    let (bias, functions) = (binutils.bias()?, binutils.functions()?);
    let around = |address| functions.iter().find(|it| it.contains(&address)).unwrap();
    let mut listings = BTreeMap::new();
    for site in &plan.sites {
        let address = site.offset.0 + bias;
        let function = around(address);
        let listing = match listings.remove(&function.start) {
            Some(listing) => listing,
            None => binutils.disassemble(function)?,
        };
        let fits = listing.get(&address).is_some_and(|text| match site.kind {
            SiteKind::Entry { .. } => is_emulated(text),
            SiteKind::Exit => is_return(text),
        });
        assert!(fits, "{library:?}: {site:x?}: {:?}", listing.get(&address));
        assert!(plan.text.contains(&site.offset.0));
        listings.insert(function.start, listing);
    }

    // Each variant has one entry in its body, and each of its returns is an exit.
    let symbols = binutils.run("nm", &["-D", "--defined-only"])?;
    for (row, function) in TABLE.iter().enumerate().filter(|(_, it)| it.api == api) {
        let variants = symbols.lines().filter_map(|line| {
            let name = line.rsplit(' ').next()?.split('@').next()?;
            hex(line.split(' ').next()?).filter(|_| function.symbols.contains(&name))
        });
        let variants: Vec<u64> = variants.collect();
        assert!(!variants.is_empty(), "{library:?}: {}", function.name);
        for start in variants {
            let body = around(start);
            let sites = (plan.sites.iter()).filter(|it| body.contains(&(it.offset.0 + bias)));
            let (exits, entries): (Vec<_>, Vec<_>) =
                sites.partition::<Vec<&_>, _>(|it| it.kind == SiteKind::Exit);
            assert_eq!(Vec::from_iter(entries.iter().map(|it| it.row)), [row]);
            if function.role == Role::Timed {
                let returns = listings[&body.start].values().filter(|it| is_return(it));
                assert_eq!(exits.len(), returns.count(), "{library:?} at {start:#x}");
            }
        }
    }
    Ok(())
}

#[test]
fn the_sites_in_libcuda_agree_with_objdump() {
    unit_test(|| check(&Nvidia::find()?.libcuda, Api::Cuda));
}

#[test]
fn the_sites_in_libcupti_agree_with_objdump() {
    unit_test(|| check(&Nvidia::find()?.libcupti, Api::Cupti));
}

#[test]
fn the_sites_in_each_mpi_agree_with_objdump() {
    for (_, mpi) in Mpi::matrix() {
        unit_test(|| check(&mpi?.library, Api::Mpi));
    }
}
