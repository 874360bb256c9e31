//! The probe sites of one file.
//!
//! A row is probed in all the variants that the file defines, or not at all: a count that leaves
//! out one variant would look exact and be wrong.

use std::collections::BTreeMap;
use std::ops::Range;

use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use rustc_hash::FxHashSet;

use super::code::Code;
use super::entry::{self, Refusal};
use super::forwarder;
use super::graph::Graph;
use super::symtab::StaticMpi;
use super::table::{Role, TABLE};
use crate::model::{Api, FileOffset};
use crate::target::elf::{Elf, Symbol};

/// Where to probe one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Ordered by their offsets, of which no two are equal. Empty if every row is skipped.
    pub sites: Vec<Site>,
    /// The file offsets of the library's code. A call that returns there is the library's own.
    /// In a program with MPI linked in, this is only MPI's part, and may be empty.
    pub text: Range<u64>,
    /// The APIs that the file implements, of those asked for.
    pub apis: Vec<Api>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub offset: FileOffset,
    /// An index into [`TABLE`]. An exit may serve other rows too.
    pub row: usize,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The arguments are as the caller passed them.
    Entry {
        /// By how many bytes the stack has grown since the function's first instruction, before
        /// the probed one runs.
        pushed: u32,
    },
    /// A return instruction.
    Exit,
}

/// A function that the file defines, but that is not probed at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// An index into [`TABLE`].
    pub row: usize,
    pub reason: String,
}

/// One symbol of a row.
struct Variant {
    row: usize,
    symbol: Symbol,
}

/// Where to probe the file with these bytes. `None`, after a few look-ups in its hash table, if it
/// implements no function of `apis`.
pub fn plan(elf: &[u8], apis: &[Api]) -> Option<Plan> {
    let file = Elf::parse(elf)?;
    let linked_in = (file.is_program() && apis.contains(&Api::Mpi))
        .then(|| StaticMpi::read(&file))
        .flatten();
    let find = |api: Api, name: &str| match &linked_in {
        Some(mpi) if api == Api::Mpi => Vec::from_iter(mpi.get(name)),
        _ => file.exports(name),
    };

    let mut variants = Vec::new();
    for (row, function) in TABLE.iter().enumerate() {
        if apis.contains(&function.api) {
            let symbols = function
                .symbols
                .iter()
                .flat_map(|it| find(function.api, it));
            variants.extend(symbols.map(|symbol| Variant { row, symbol }));
        }
    }
    if variants.is_empty() {
        return None;
    }

    let mut extents: Vec<_> = variants.iter().map(|it| it.symbol.extent()).collect();
    extents.extend(linked_in.iter().flat_map(|it| it.extents.iter().cloned()));
    let mut code = Code::new(&file, extents);
    let mut implemented = Vec::from(Api::ALL);
    implemented.retain(|&api| {
        let own = variants.iter().filter(|it| TABLE[it.row].api == api);
        let starts: Vec<u64> = own.map(|it| it.symbol.address).collect();
        let rows = TABLE.iter().filter(|row| row.api == api);
        let mut internals = forwarder::internals(api).iter();
        !starts.is_empty()
            && (internals.any(|name| !find(api, name).is_empty())
                || !forwarder::forwards(&mut code, starts, rows))
    });
    variants.retain(|it| implemented.contains(&TABLE[it.row].api));
    if variants.is_empty() {
        return None;
    }

    let (sites, skipped) = choose_sites(&mut code, &variants);
    let text = if file.is_program() {
        linked_in.and_then(|it| it.text(&file)).unwrap_or_default()
    } else {
        file.text()
    };
    Some(Plan {
        sites,
        text,
        apis: implemented,
        skipped,
    })
}

fn choose_sites(code: &mut Code, variants: &[Variant]) -> (Vec<Site>, Vec<Skipped>) {
    let is_timed = |variant: &&Variant| TABLE[variant.row].role == Role::Timed;
    let address = |variant: &Variant| variant.symbol.address;
    let starts: FxHashSet<u64> = variants.iter().map(address).collect();
    let counted: FxHashSet<u64> = variants.iter().filter(is_timed).map(address).collect();
    // Every function is walked before any site is chosen, since one may jump into another.
    let graphs: Vec<Graph> = (variants.iter())
        .map(|variant| match is_timed(&variant) {
            true => Graph::walk(code, address(variant), &counted),
            false => Graph::walk(code, address(variant), &FxHashSet::default()),
        })
        .collect();

    let mut sites = Vec::new();
    let mut refused = BTreeMap::new();
    for (variant, graph) in variants.iter().zip(&graphs) {
        let row = variant.row;
        let entry =
            check(variant, variants, graph).and_then(|()| entry::choose(code, graph, &starts));
        let entry = entry.unwrap_or_else(|refusal| {
            refused.entry(row).or_insert(refusal);
            None
        });
        let entry = entry.map(|it| (it.address, SiteKind::Entry { pushed: it.pushed }));
        let exits = graph.exits(code).filter(|_| is_timed(&variant));
        let all = entry
            .into_iter()
            .chain(exits.map(|it| (it, SiteKind::Exit)));
        sites.extend(all.filter_map(|(address, kind)| {
            let offset = code.file.code_offset(address)?;
            Some(Site { offset, row, kind })
        }));
    }
    sites.retain(|site| !refused.contains_key(&site.row));
    sites.sort_by_key(|site| (site.offset, site.kind == SiteKind::Exit, site.row));
    sites.dedup_by_key(|site| site.offset);

    let skipped = refused.into_iter().map(|(row, refusal)| Skipped {
        row,
        reason: refusal.to_string(),
    });
    (sites, skipped.collect())
}

/// Refuses a symbol that is no plain function, or whose calls would be taken for another row's.
fn check(variant: &Variant, all: &[Variant], graph: &Graph) -> Result<(), Refusal> {
    match variant.symbol.kind {
        STT_FUNC => {}
        STT_GNU_IFUNC => return Err(Refusal::Indirect),
        _ => return Err(Refusal::NoCode),
    }
    for other in all.iter().filter(|it| it.row != variant.row) {
        let name = TABLE[other.row].name;
        if other.symbol.address == variant.symbol.address {
            return Err(Refusal::Shares(name));
        }
        if graph.handovers.contains(&other.symbol.address) {
            return Err(Refusal::EndsIn(name));
        }
    }
    Ok(())
}
