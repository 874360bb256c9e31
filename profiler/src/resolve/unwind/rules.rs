//! One file's unwind data, evaluated and cached by address.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    CfaRule, Encoding, EvaluationResult, Location, RegisterRule, UnwindContext, UnwindExpression,
    Value,
};
use rustc_hash::FxHashMap;

use super::{Cursor, Step, cpu};
use crate::target::eh_frame::UnwindData;
use crate::target::{Module, Register, Registers, StackMemory};

type MaybeUnwindData<'a> = Option<UnwindData<'a>>;

self_cell::self_cell!(
    struct Parsed {
        owner: Arc<Module>,
        #[covariant]
        dependent: MaybeUnwindData,
    }
);

/// How to get the caller's registers at one address.
struct Rule {
    frame_address: CfaRule<usize>,
    registers: Box<[(Register, RegisterRule<usize>)]>,
    encoding: Encoding,
    /// The "caller" is what a signal interrupted.
    is_signal: bool,
}

pub struct Rules {
    parsed: Parsed,
    cache: FxHashMap<u64, Option<Rule>>,
}

impl Rules {
    const MOST_CACHED: usize = 28_000;

    pub fn new(module: Arc<Module>) -> Rules {
        Rules {
            parsed: Parsed::new(module, |it| UnwindData::find(&it.elf()?)),
            cache: FxHashMap::default(),
        }
    }

    pub fn module(&self) -> &Arc<Module> {
        self.parsed.borrow_owner()
    }

    /// The function, or the part of one, that the unwind data at `address` describe.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.parsed.borrow_dependent().as_ref()?.entry(address)?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// `function`, and the rarely run parts that the compiler has moved out of it. In a stripped
    /// file only its jumps lead there, and unlike tail calls they leave the frame standing.
    pub fn parts_of_function(&mut self, function: Range<u64>) -> Vec<Range<u64>> {
        let module = self.module().clone();
        let code = module.elf().and_then(|it| it.code(function.start));
        let length = (function.end - function.start) as usize;
        let code = code.and_then(|it| it.get(..length)).unwrap_or_default();
        let mut parts = vec![function.clone()];
        for target in cpu::jump_targets(code, function.start) {
            if !parts.iter().any(|it| it.contains(&target)) && self.has_frame_at(target) {
                parts.extend(self.function_around(target));
            }
        }
        parts
    }

    fn has_frame_at(&self, address: u64) -> bool {
        let at_entry = CfaRule::RegisterAndOffset {
            register: gimli::Register(Register::RSP.0),
            offset: 8,
        };
        let data = self.parsed.borrow_dependent().as_ref();
        (data.and_then(|it| Rule::find(it, address))).is_some_and(|it| it.frame_address != at_entry)
    }

    pub(super) fn step(
        &mut self,
        address: u64,
        registers: &Registers,
        stack: &StackMemory,
    ) -> Step {
        let Some(data) = self.parsed.borrow_dependent() else {
            return Step::NoUnwindData;
        };
        if self.cache.len() == Self::MOST_CACHED {
            self.cache.clear();
        }
        let Some(rule) = (self.cache.entry(address)).or_insert_with(|| Rule::find(data, address))
        else {
            return Step::NoUnwindData;
        };
        let frame = Frame {
            data,
            rule,
            registers,
            stack,
        };
        frame.caller().unwrap_or(Step::Failed)
    }
}

impl Rule {
    fn find(data: &UnwindData, address: u64) -> Option<Rule> {
        let entry = data.entry(address)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&data.frames, &data.bases, &mut context, address);
        let row = row.ok()?;
        let registers = (row.registers())
            .filter(|(register, _)| usize::from(register.0) < Register::COUNT)
            .map(|(register, rule)| (Register(register.0), rule.clone()));
        Some(Rule {
            frame_address: row.cfa().clone(),
            registers: registers.collect(),
            encoding: entry.cie().encoding(),
            is_signal: entry.is_signal_trampoline(),
        })
    }
}

struct Frame<'a> {
    data: &'a UnwindData<'a>,
    rule: &'a Rule,
    registers: &'a Registers,
    stack: &'a StackMemory,
}

impl Frame<'_> {
    const MOST_OPERATIONS: u32 = 256;

    fn caller(&self) -> Option<Step> {
        let rules = &self.rule.registers;
        if rules.contains(&(Register::RIP, RegisterRule::Undefined)) {
            return Some(Step::Root);
        }
        let frame_address = match &self.rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                (self.registers.get(Register(register.0))?).wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let mut caller = self.registers.callee_saved();
        caller.set(Register::RSP, Some(frame_address));
        for (register, rule) in rules {
            caller.set(*register, self.recover(*register, rule, frame_address));
        }
        caller.get(Register::RIP)?;
        // A signal's handler may have a stack of its own.
        let rises = caller.stack_pointer() >= self.registers.stack_pointer()
            && (caller.stack_pointer(), caller.instruction())
                != (self.registers.stack_pointer(), self.registers.instruction());
        (rises || self.rule.is_signal).then_some(Step::Caller(Cursor {
            registers: caller,
            has_called: !self.rule.is_signal,
        }))
    }

    fn recover(&self, register: Register, rule: &RegisterRule<usize>, base: u64) -> Option<u64> {
        match rule {
            RegisterRule::SameValue => self.registers.get(register),
            RegisterRule::Offset(offset) => self.stack.word(base.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => self.registers.get(Register(other.0)),
            RegisterRule::Expression(it) => self.stack.word(self.evaluate(it, Some(base))?),
            RegisterRule::ValExpression(it) => self.evaluate(it, Some(base)),
            _ => None,
        }
    }

    fn evaluate(&self, expression: &UnwindExpression<usize>, pushed: Option<u64>) -> Option<u64> {
        let expression = expression.get(&self.data.frames).ok()?;
        let mut evaluation = expression.evaluation(self.rule.encoding);
        evaluation.set_max_iterations(Self::MOST_OPERATIONS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let unused = 64u32.checked_sub(u32::from(size) * 8)?;
                    let word = self.stack.word(address)? & u64::MAX.checked_shr(unused)?;
                    evaluation.resume_with_memory(Value::Generic(word))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = self.registers.get(Register(register.0))?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
