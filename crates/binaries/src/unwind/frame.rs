//! The registers of one frame, and the methods of recovering its caller's from them.

use std::cell::Cell;

use stallscope_types::{Address, CutReason};

use super::copy::{Memory, StackCopy};
use super::expression::{self, Failure};
use super::rule::{FrameAddress, FrameRule, Recovery, Registers, Rule, Step};
use super::{CallPath, CallerFrame, Code, Conventions, CurrentFrame, ManagedStep};

/// A signal frame, with all vector registers, is far smaller than this.
const LARGEST_SIGNAL_FRAME: u64 = 64 << 10;
/// A frame pointer further than this above the stack pointer is some other value.
const LARGEST_FRAME: u64 = 8 << 20;
/// A function saves no more than this many bytes of registers.
const LARGEST_SAVE_AREA: u64 = 256;

pub(super) struct FrameCursor<'a> {
    pub(super) arch: &'static Conventions,
    registers: Registers,
    /// The caller's registers that the current rule names, until the step is sure.
    recovered: Registers,
    pub(super) stack: Memory<'a>,
    /// The frame pointer from which the kernel followed its chain.
    first_record: Option<u64>,
    /// Whether the current frame was stopped at an instruction, rather than making a call.
    pub(super) interrupted: bool,
    /// Whether its address was in a link register that no rule had saved.
    pub(super) came_by_link_register: bool,
    pub(super) stack_pointer_is_exact: bool,
    /// Whether a signal's frame has led to a stack that is not in the copy.
    has_left_copy: bool,
    /// The last address that a step needed and the copy lacks.
    missed: Cell<u64>,
}

impl<'a> FrameCursor<'a> {
    /// The sampled frame.
    pub(super) fn new(
        arch: &'static Conventions,
        registers: Registers,
        copy: StackCopy<'a>,
    ) -> Result<Self, CutReason> {
        Ok(Self {
            arch,
            registers,
            recovered: Registers::NONE,
            stack: Memory::new(copy, registers.get(arch.stack_pointer).ok_or(CutReason::NoUserStack)?),
            first_record: registers.get(arch.frame_pointer),
            interrupted: true,
            came_by_link_register: false,
            stack_pointer_is_exact: true,
            has_left_copy: false,
            missed: Cell::new(0),
        })
    }

    pub(super) fn stack_pointer(&self) -> u64 {
        self.registers.get(self.arch.stack_pointer).unwrap_or(0)
    }

    pub(super) fn frame_pointer(&self) -> Option<u64> {
        self.registers.get(self.arch.frame_pointer)
    }

    /// Why the last step failed for lack of memory, unless it went outside a stack that is whole.
    pub(super) fn beyond_copy(&self) -> Option<CutReason> {
        self.has_left_copy
            .then_some(CutReason::AlternateSignalStack)
            .or(self.stack.why_missing(self.missed.get()))
    }

    fn load(&self, address: u64) -> Result<u64, Failure> {
        self.stack.read(address).ok_or_else(|| {
            self.missed.set(address);
            Failure::Memory
        })
    }

    /// Just after a `clone`, whether this is the child and has a stack of its own. That of a `fork` keeps its callers.
    pub(super) fn is_new_thread(&self) -> bool {
        let [result, stack] = self.arch.clone_registers.map(|register| self.registers.get(register));
        self.interrupted && result == Some(0) && stack.is_some_and(|stack| stack != 0)
    }

    /// Go's table does not say where in a prologue the frame pointer is set, but the registers do.
    pub(super) fn has_made_record(&self, rule: &FrameRule) -> bool {
        let record = || {
            Some(self.frame_address(rule).ok()?.wrapping_add_signed(rule.slot_of(self.arch.frame_pointer)?))
        };
        !rule.is_go || record() == self.registers.get(self.arch.frame_pointer)
    }

    fn register(&self, register: u8) -> Result<u64, Failure> {
        self.registers.get(register).ok_or(Failure::Other)
    }

    fn evaluate(&self, code: &[u8], initial: Option<u64>) -> Result<u64, Failure> {
        expression::evaluate(code, initial, &self.registers, |address| self.load(address).ok())
    }

    pub(super) fn frame_address(&self, rule: &FrameRule) -> Result<u64, Failure> {
        match &rule.frame {
            // A step by frame pointer left the stack pointer in doubt; this frame's record settles it.
            FrameAddress::Register(base, _)
                if *base == self.arch.stack_pointer && !self.stack_pointer_is_exact =>
            {
                let record = rule.slot_of(self.arch.frame_pointer).ok_or(Failure::Other)?;
                Ok(self.register(self.arch.frame_pointer)?.wrapping_sub(record.cast_unsigned()))
            }
            FrameAddress::Register(base, offset) => Ok(self.register(*base)?.wrapping_add_signed(*offset)),
            FrameAddress::Expression(code) => self.evaluate(code, None),
        }
    }

    fn recover(&self, register: u8, recovery: &Recovery, frame: u64) -> Result<u64, Failure> {
        let load = |address: u64| {
            self.load(address).or_else(|failure| {
                // In an epilogue the rules still name the slot of a register that has been popped.
                let is_popped = (1..=LARGEST_SAVE_AREA).contains(&self.stack_pointer().wrapping_sub(address));
                if self.interrupted && is_popped { self.register(register) } else { Err(failure) }
            })
        };
        match recovery {
            Recovery::Unknown => Err(Failure::Other),
            Recovery::At(offset) => load(frame.wrapping_add_signed(*offset)),
            Recovery::Value(offset) => Ok(frame.wrapping_add_signed(*offset)),
            Recovery::Register(other) => self.register(*other),
            Recovery::AtExpression(code) => load(self.evaluate(code, Some(frame))?),
            Recovery::ValueExpression(code) => self.evaluate(code, Some(frame)),
        }
    }

    /// Moves to the caller and returns its address. On failure nothing has changed.
    pub(super) fn apply(&mut self, rule: &FrameRule) -> Result<u64, Failure> {
        let (frame, old_stack_pointer) = (self.frame_address(rule)?, self.register(self.arch.stack_pointer)?);
        let mut stack_pointer = frame;
        let mut address = self.register(rule.return_address).ok().filter(|_| self.interrupted);
        for (register, recovery) in &rule.saved {
            let value = match self.recover(*register, recovery, frame) {
                Err(failure) if *register == rule.return_address => return Err(failure),
                value => value.ok(),
            };
            self.recovered.set(*register, value);
            if *register == rule.return_address {
                address = value;
            } else if *register == self.arch.stack_pointer {
                stack_pointer = value.ok_or(Failure::Other)?;
            }
        }
        let address = address.ok_or(Failure::Other)? & self.arch.address_mask;
        // The instruction pointer is no return address, whatever the rule says.
        let leads_to_itself = self.interrupted && self.register(self.arch.instruction_pointer) == Ok(address);
        if rule.is_signal {
            self.has_left_copy |= stack_pointer.wrapping_sub(old_stack_pointer) > LARGEST_SIGNAL_FRAME
                && self.stack.read(stack_pointer).is_none();
        } else if stack_pointer < old_stack_pointer
            || (stack_pointer == old_stack_pointer && !self.interrupted)
            || (leads_to_itself && !self.has_return_address_in_copy(rule, frame))
        {
            return Err(Failure::Other);
        }
        for (register, _) in &rule.saved {
            self.registers.set(*register, self.recovered.get(*register));
        }
        self.registers.set(self.arch.stack_pointer, Some(stack_pointer));
        self.registers.set(self.arch.instruction_pointer, Some(address));
        (self.interrupted, self.stack_pointer_is_exact) = (rule.is_signal, true);
        self.came_by_link_register = !rule.saves_return_address();
        Ok(address)
    }

    /// A recursive function can be sampled at the very address that its callee has just returned to.
    fn has_return_address_in_copy(&self, rule: &FrameRule, frame: u64) -> bool {
        let slot = rule.slot_of(rule.return_address);
        slot.is_some_and(|slot| self.stack.read(frame.wrapping_add_signed(slot)).is_some())
    }

    /// Leaves a function that has no tables and has not saved its return address, as in the aarch64 vDSO.
    /// The frame pointer is then still its caller's, and following that would skip the caller. `chained`
    /// is the first return address that the kernel found, whose record may lie beyond the copy.
    pub(super) fn follow_link_register(&mut self, code: &mut impl Code, chained: Option<u64>) -> Option<u64> {
        let link = self.arch.link_register.filter(|_| self.interrupted)?;
        let address = self.registers.get(link)? & self.arch.address_mask;
        let saved = self.stack.read(self.registers.get(self.arch.frame_pointer)?.wrapping_add(8));
        let chained = chained.filter(|_| self.registers.get(self.arch.frame_pointer) == self.first_record);
        if saved.or(chained).is_some_and(|saved| saved & self.arch.address_mask == address) {
            return None;
        }
        // After a call of its own, the register points into the function itself, which has no tables.
        let (_, Rule(Step::Frame(caller))) = code.at(Address(address.checked_sub(1)?))? else { return None };
        self.registers.set(self.arch.instruction_pointer, Some(address));
        // Only the stack pointer leads to a signal's frame.
        (self.interrupted, self.stack_pointer_is_exact) = (false, caller.is_signal);
        Some(address)
    }

    /// Looks among the first words of the frame for the return address of a direct call to the function at `address`.
    /// Further up, one that an earlier call has left would be too likely.
    pub(super) fn find_return(&mut self, code: &mut impl Code, address: Address) -> Option<u64> {
        const SEARCHED_WORDS: u64 = 8;
        let top = self.registers.get(self.arch.stack_pointer)?;
        let mut slots = (0..SEARCHED_WORDS).map(|word| top.wrapping_add(8 * word));
        let (slot, next) = slots.find_map(|slot| {
            let next = self.stack.read(slot)?;
            (code.call_path(Address(next.checked_sub(1)?), address)? == CallPath::Direct)
                .then_some((slot, next))
        })?;
        self.go_to(next, slot.wrapping_add(8), self.registers.get(self.arch.frame_pointer));
        Some(next)
    }

    /// Offers the frame at `address` to a runtime. If that knows it, gives the address of its caller, and moves there.
    pub(super) fn offer<C: Code>(
        &mut self,
        address: u64,
        code: &mut C,
        frames: &mut Vec<C::Frame>,
    ) -> Result<Option<u64>, CutReason> {
        let earlier_miss = self.missed.replace(0);
        let frame = CurrentFrame {
            address: Address(address),
            is_interrupted: self.interrupted,
            arch: self.arch,
            registers: &self.registers,
            stack: &|address| self.load(address).ok(),
        };
        match code.offer(&frame, frames) {
            ManagedStep::Native => {
                self.missed.set(earlier_miss);
                Ok(None)
            }
            ManagedStep::Left(CallerFrame { address, stack_pointer, frame_pointer, is_interrupted }) => {
                self.go_to(address.0, stack_pointer, frame_pointer);
                (self.interrupted, self.stack_pointer_is_exact) = (is_interrupted, true);
                Ok(Some(address.0))
            }
            ManagedStep::Lost => {
                let lacks_memory = self.missed.get() > self.stack_pointer();
                Err(self.beyond_copy().filter(|_| lacks_memory).unwrap_or(CutReason::RuntimeFrame))
            }
        }
    }

    /// Moves to a caller of which nothing else is known.
    fn go_to(&mut self, address: u64, stack_pointer: u64, frame_pointer: Option<u64>) {
        self.registers = Registers::NONE;
        self.registers.set(self.arch.frame_pointer, frame_pointer);
        self.registers.set(self.arch.stack_pointer, Some(stack_pointer));
        self.registers.set(self.arch.instruction_pointer, Some(address));
        (self.interrupted, self.came_by_link_register) = (false, false);
        self.stack_pointer_is_exact = self.arch.frame_record_on_top;
    }

    pub(super) fn follow_frame_pointer(&mut self) -> Result<u64, Failure> {
        let record = self.register(self.arch.frame_pointer)?;
        if record % 8 != 0 || record.wrapping_sub(self.register(self.arch.stack_pointer)?) > LARGEST_FRAME {
            return Err(Failure::Other);
        }
        let read = |offset: u64| self.load(record.wrapping_add(offset));
        let (frame_pointer, address) = (read(0)?, read(8)? & self.arch.address_mask);
        self.go_to(address, record.wrapping_add(16), Some(frame_pointer));
        Ok(address)
    }

    /// The return addresses in the records from the frame pointer on: those in the copy, then the kernel's `chain`.
    pub(super) fn returns<Chain: Iterator<Item = u64>>(
        &self,
        chain: Chain,
    ) -> impl Iterator<Item = u64> + use<'a, Chain> {
        let (stack, current) = (self.stack, self.registers.get(self.arch.frame_pointer));
        let records =
            |first| std::iter::successors(first, move |record| stack.read(*record)).take(stack.most_frames());
        let copied = records(current).map_while(move |record: u64| stack.read(record.wrapping_add(8)));
        let walked = records(self.first_record).position(|record| Some(record) == current);
        let chained = walked.map(|walked| chain.skip(walked + copied.clone().count()));
        copied.chain(chained.into_iter().flatten()).take(stack.most_frames())
    }
}
