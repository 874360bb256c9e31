//! What the resolver has worked out about each file.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::symbols::Symbols;
use super::unwind::Rules;
use crate::model::{Address, Frame};
use crate::target::{Mapping, Module};

#[derive(Default)]
pub struct Modules(FxHashMap<u64, Known>);

pub struct Known {
    pub rules: Rules,
    symbols: Option<Symbols>,
    /// Where the interpreter's eval loop is, the parts that the compiler moved away included.
    eval: Vec<Range<u64>>,
}

impl Modules {
    pub fn get(&mut self, module: &Arc<Module>) -> &mut Known {
        self.0.entry(module.id).or_insert_with(|| {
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
        (self.0).retain(|_, it| Arc::strong_count(it.rules.module()) > 1);
    }
}

impl Known {
    /// The function at `address`, then those inlined into it there.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let function = self.rules.function_around(address).map(|it| it.start);
        let module = self.rules.module();
        let symbols = self.symbols.get_or_insert_with(|| Symbols::new(module));
        symbols.frames(module, address, function)
    }
}
