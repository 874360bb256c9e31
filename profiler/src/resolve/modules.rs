//! What the resolver has worked out about each file.

use std::ops::Range;
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::StatM;
use rustc_hash::FxHashMap;

use super::symbols::Symbols;
use super::unwind::Rules;
use crate::model::{Address, Frame};
use crate::target::{Mapping, Module};

#[derive(Default)]
pub struct Modules {
    known: FxHashMap<u64, Known>,
    look_ups: u32,
    /// How many pages of files were resident after the last release.
    resident: u64,
}

pub struct Known {
    pub rules: Rules,
    symbols: Option<Symbols>,
    /// Where the interpreter's eval loop is, the parts that the compiler moved away included.
    eval: Vec<Range<u64>>,
}

impl Modules {
    /// 16 MiB. One look-up in a large file makes the kernel map dozens of pages around it.
    const MOST_NEW_PAGES: u64 = 4096;
    const LOOK_UPS_PER_CHECK: u32 = 16;

    /// The function at `address` in `module`, then those inlined into it there.
    pub fn frames(&mut self, module: &Arc<Module>, address: u64) -> Vec<Frame> {
        let Known { rules, symbols, .. } = self.get(module);
        let function = rules.function_around(address).map(|it| it.start);
        let symbols = symbols.get_or_insert_with(|| Symbols::new(module));
        let frames = symbols.frames(module, address, function);
        self.look_ups = (self.look_ups + 1) % Self::LOOK_UPS_PER_CHECK;
        if self.look_ups == 0 && resident_file_pages() > self.resident + Self::MOST_NEW_PAGES {
            (self.known.values()).for_each(|it| it.rules.module().release_pages());
            self.resident = resident_file_pages();
        }
        frames
    }

    pub fn get(&mut self, module: &Arc<Module>) -> &mut Known {
        self.known.entry(module.id).or_insert_with(|| {
            let mut rules = Rules::new(module.clone());
            let build = module.python.as_ref().and_then(|it| it.build.as_ref().ok());
            let eval = build.and_then(|it| it.eval.clone());
            Known {
                eval: eval.map_or_else(Vec::new, |it| rules.parts_of_function(it)),
                rules,
                symbols: None,
            }
        })
    }

    pub fn is_eval(&mut self, mapping: &Mapping, address: Address) -> bool {
        let interpreter = mapping.module.as_ref().filter(|it| it.python.is_some());
        let address = mapping.own_address(address);
        interpreter.is_some_and(|it| self.get(it).eval.iter().any(|it| it.contains(&address)))
    }

    /// Lets go of the files that the capture has closed.
    pub fn trim(&mut self) {
        (self.known).retain(|_, it| Arc::strong_count(it.rules.module()) > 1);
    }
}

fn resident_file_pages() -> u64 {
    let sizes = StatM::from_file("/proc/self/statm");
    sizes.map_or(0, |it| it.shared)
}
