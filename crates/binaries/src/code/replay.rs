//! Working out, from one sample's registers, which memory the instructions around it touch.
//!
//! A timer stops a thread just after the instruction that stalled it. A [`Window`] is the path
//! through that point as far as it is certain: back to the last call or branch, and on to the next.
//! The registers are first taken back along it, as far as each instruction can be undone, and then
//! carried forward, with the stack copy standing in for memory. An address is given only if every
//! register in it is known, and a path that would not end in the sampled registers is thrown away.

use std::rc::Rc;

use stallscope_types::{Address, Direction, ElfAddress, UnresolvedReason};

use super::body::Body;
use super::instruction::{Flow, Instruction, Sum, Value, extend};
use crate::unwind::Registers;

/// The instructions to look at on each side. Unoptimised code takes a dozen for `a[i].x++`.
const MAX_STEPS: usize = 16;
/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u64 = 128;

/// A thread as a sample found it.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    /// Its registers.
    pub registers: Registers,
    /// Its stack, from the stack pointer upwards.
    pub stack: &'a [u8],
    /// What the loader added to the addresses of the code's file.
    pub bias: u64,
}

/// An access that was worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The instruction that makes it.
    pub instruction: ElfAddress,
    /// Its first byte.
    pub address: Address,
    /// How many bytes.
    pub size: u16,
    /// What is done to them.
    pub direction: Direction,
    /// Whether its loop walks through memory without leaving gaps.
    pub sweeps: bool,
    /// Whether the thread was stalled by it. At most one access of a sample is.
    pub is_culprit: bool,
}

struct Step {
    index: usize,
    sweeps: bool,
}

/// The instructions that certainly run just before and after one instruction.
pub struct Window {
    body: Rc<Body>,
    path: Vec<Step>,
    /// How many steps come before the sampled instruction.
    past: usize,
    /// Whether the instruction before is unknown, and may have touched memory.
    is_ambiguous: bool,
}

impl Window {
    /// The path through the instruction at `address`. With `has_trapped`, a watchpoint has shown
    /// that the instruction before it in memory has just run.
    pub fn new(body: Rc<Body>, address: ElfAddress, has_trapped: bool) -> Option<Self> {
        let here = body.index_of(address)?;
        let before = |index: usize| {
            if has_trapped && index == here {
                here.checked_sub(1).into_iter().collect()
            } else {
                body.predecessors(index)
            }
        };
        let mut path = vec![here];
        while path.len() <= MAX_STEPS
            && let [only] = before(path[0])[..]
            && body.instructions[only].flow != Flow::Call
            && !path.contains(&only)
        {
            path.insert(0, only);
        }
        let past = path.len() - 1;
        let next = |index: &usize| match body.instructions[*index].flow {
            Flow::Next => Some(index + 1).filter(|next| *next < body.instructions.len()),
            Flow::Jump(target) => body.index_of(target),
            _ => None,
        };
        path.extend(
            std::iter::successors(next(&here), next).take_while(|index| *index != here).take(MAX_STEPS),
        );
        let is_ambiguous = past == 0
            && before(here).iter().any(|index| {
                body.instructions[*index].flow == Flow::Next && !body.instructions[*index].operands.is_empty()
            });
        let step = |index: usize| Step {
            index,
            sweeps: body.instructions[index].operands.iter().any(|operand| body.sweeps(index, operand)),
        };
        Some(Self { path: path.into_iter().map(step).collect(), body, past, is_ambiguous })
    }

    fn instruction(&self, step: usize) -> &Instruction {
        &self.body.instructions[self.path[step].index]
    }

    /// The sampled instruction.
    pub fn sampled(&self) -> &Instruction {
        self.instruction(self.past)
    }

    /// The instruction that ran before it, if that is known.
    pub fn previous(&self) -> Option<&Instruction> {
        Some(self.instruction(self.past.checked_sub(1)?))
    }

    /// The instruction with an access that a sample here was spent on.
    pub fn culprit(&self) -> Option<&Instruction> {
        self.culprit_step().map(|step| self.instruction(step))
    }

    fn culprit_step(&self) -> Option<usize> {
        // A compare and its branch are one operation to the core.
        let is_branch = |step: &usize| self.instruction(*step).flow.target().is_some();
        let last = self
            .past
            .checked_sub(1)
            .and_then(|last| if is_branch(&last) { last.checked_sub(1) } else { Some(last) });
        last.into_iter().chain([self.past]).find(|step| !self.instruction(*step).operands.is_empty())
    }

    /// Fills `out` with the accesses along the path. The error is why none of them is the culprit.
    pub fn replay(&self, moment: &Moment<'_>, out: &mut Vec<Found>) -> Result<(), UnresolvedReason> {
        let culprit_step = self.culprit_step();
        let undone = self.undo(moment.registers);
        let mut replay = Replay::new(self, moment, &undone);
        let mut registers = undone[0];
        out.clear();
        for step in 0..self.path.len() {
            if let Some(known) = undone.get(step)
                && !registers.adopt(known)
            {
                // The registers show that the thread did not take this path.
                out.clear();
                registers = *known;
            }
            if step == self.past {
                replay.overwritten.clear();
            }
            let instruction = self.instruction(step);
            for operand in &instruction.operands {
                let Some(address) = operand
                    .address
                    .and_then(|sum| sum.evaluate(moment.bias, |register| registers.get(register)))
                else {
                    continue;
                };
                let is_culprit = culprit_step == Some(step)
                    && !self.is_ambiguous
                    && out.iter().all(|found| !found.is_culprit);
                let is_local = operand.address.and_then(|sum| sum.terms[0]).is_some_and(|base| {
                    [self.body.stack_pointer(), self.body.frame_pointer()].contains(&base.register)
                }) && replay.is_on_stack(address);
                let (size, direction, sweeps) = (operand.size, operand.direction, self.path[step].sweeps);
                let found = Found {
                    instruction: instruction.address,
                    address: Address(address),
                    size,
                    direction,
                    sweeps,
                    is_culprit,
                };
                match out
                    .iter_mut()
                    .find(|known| known.instruction == found.instruction && known.address == found.address)
                {
                    Some(known) => known.is_culprit |= is_culprit,
                    None if is_culprit || !is_local => out.push(found),
                    None => {}
                }
            }
            registers = replay.execute(step, &registers);
        }
        match self.culprit() {
            _ if out.iter().any(|found| found.is_culprit) => Ok(()),
            _ if self.is_ambiguous => Err(UnresolvedReason::UnknownPath),
            None => Err(UnresolvedReason::NoAccess),
            Some(culprit) if culprit.operands.iter().all(|operand| operand.address.is_none()) => {
                Err(UnresolvedReason::UnsampledRegister)
            }
            Some(_) => Err(UnresolvedReason::RegistersLost),
        }
    }

    /// The registers before each step up to the sampled one, as far as undoing tells them.
    fn undo(&self, sampled: Registers) -> Vec<Registers> {
        let mut states = vec![sampled; self.past + 1];
        for step in (0..self.past).rev() {
            let (after, assignments) = (states[step + 1], &self.instruction(step).assignments);
            let mut before = after;
            assignments.iter().for_each(|assignment| before.set(assignment.register, None));
            for assignment in assignments {
                if let Some(((source, added), result)) =
                    assignment.shift().zip(after.get(assignment.register))
                    && before.get(source).is_none()
                {
                    before.set(source, Some(result.wrapping_sub(added)));
                }
            }
            states[step] = before;
        }
        states
    }
}

/// Runs instructions on registers that are partly known, with the stack copy as memory.
struct Replay<'a> {
    window: &'a Window,
    moment: &'a Moment<'a>,
    stack_pointer: u64,
    /// The stores between the current step and the sample. What they touch differs from the copy.
    overwritten: Vec<(usize, u64, u16)>,
}

impl<'a> Replay<'a> {
    fn new(window: &'a Window, moment: &'a Moment<'a>, undone: &[Registers]) -> Self {
        let stack_pointer = moment.registers.get(window.body.stack_pointer()).unwrap_or(0);
        let mut replay = Self { window, moment, stack_pointer, overwritten: Vec::new() };
        (0..window.past).for_each(|step| replay.note_stores(step, &undone[step]));
        replay
    }

    fn address(&self, sum: &Sum, registers: &Registers) -> Option<u64> {
        sum.evaluate(self.moment.bias, |register| registers.get(register))
    }

    fn note_stores(&mut self, step: usize, registers: &Registers) {
        for operand in
            self.window.instruction(step).operands.iter().filter(|operand| operand.direction.writes())
        {
            let address = operand.address.and_then(|sum| self.address(&sum, registers));
            self.overwritten.extend(address.map(|address| (step, address, operand.size)));
        }
    }

    fn is_on_stack(&self, address: u64) -> bool {
        address.wrapping_sub(self.stack_pointer).wrapping_add(RED_ZONE)
            < RED_ZONE + self.moment.stack.len() as u64
    }

    fn load(&self, step: usize, address: u64, bytes: u8) -> Option<u64> {
        let intervenes = |store: usize| step >= self.window.past || store > step;
        let overlaps = |start: u64, size: u16| {
            address.wrapping_sub(start) < size.into() || start.wrapping_sub(address) < bytes.into()
        };
        if self.overwritten.iter().any(|(store, start, size)| intervenes(*store) && overlaps(*start, *size)) {
            return None;
        }
        let copy = self
            .moment
            .stack
            .get(usize::try_from(address.checked_sub(self.stack_pointer)?).ok()?..)?
            .get(..bytes.into())?;
        Some(copy.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn execute(&mut self, step: usize, before: &Registers) -> Registers {
        let mut after = *before;
        for assignment in &self.window.instruction(step).assignments {
            let value = match &assignment.value {
                Value::Sum(sum) => self.address(sum, before),
                Value::Load { address, bytes: bytes @ 1..=8, signed } => self
                    .address(address, before)
                    .and_then(|address| self.load(step, address, *bytes))
                    .map(|value| extend(value, 8 * bytes, *signed)),
                _ => None,
            };
            after.set(assignment.register, value.map(|value| extend(value, assignment.bits, false)));
        }
        if step >= self.window.past {
            self.note_stores(step, before);
        }
        after
    }
}
