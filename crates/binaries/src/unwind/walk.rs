//! The walk itself. It does no I/O: code and stack both come from its caller.
//!
//! A return address points after its call, which for a call that never returns is already the next
//! function. So a caller is looked up one byte earlier. The sampled instruction, and one that a
//! signal interrupted, are looked up as they are.

use stallscope_types::{Address, Arch, CutReason};

use super::Conventions;
use super::expression::{self, Failure};
use super::rule::{FrameAddress, FrameRule, Recovery, Registers, Rule, Step};

/// More than the largest copy can hold, so that only a loop in the rules reaches it.
const MOST_FRAMES: usize = 8200;
/// A signal frame, with all vector registers, is far smaller than this.
const LARGEST_SIGNAL_FRAME: u64 = 64 << 10;
/// A frame pointer further than this above the stack pointer is some other value.
const LARGEST_FRAME: u64 = 8 << 20;

/// The code of the process whose stack is walked.
pub trait Code {
    /// Whatever the caller wants to have for each frame.
    type Frame;

    /// The frame and rule for the instruction at `address`, if code is mapped there.
    fn at(&mut self, address: Address) -> Option<(Self::Frame, &Rule)>;
}

/// A thread at the moment of a sample.
pub struct Snapshot<'a, Chain> {
    /// Its instruction set.
    pub arch: Arch,
    /// Its registers.
    pub registers: Registers,
    /// Its stack, from the stack pointer upwards.
    pub stack: &'a [u8],
    /// Whether the copy ends because it is full, and not because the memory does.
    pub filled: bool,
    /// The return addresses that the kernel found by following frame pointers.
    pub chain: Chain,
}

/// Appends the thread's frames to `frames`, innermost first. An error is why they stop short of the root.
pub fn unwind<C: Code>(
    snapshot: Snapshot<'_, impl Iterator<Item = u64>>,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> Result<(), CutReason> {
    let arch = Conventions::of(snapshot.arch).ok_or(CutReason::UnsupportedArchitecture)?;
    let registers = snapshot.registers;
    let mut address = registers.get(arch.instruction_pointer).ok_or(CutReason::NoUserStack)?;
    let base = registers.get(arch.stack_pointer).ok_or(CutReason::NoUserStack)?;
    let mut walk = Walk {
        arch,
        registers,
        recovered: Registers::NONE,
        stack: Stack { base, bytes: snapshot.stack },
        interrupted: true,
        stack_pointer_is_exact: true,
        beyond_copy: if snapshot.filled { CutReason::StackTooDeep } else { CutReason::StackUnreadable },
    };
    let (mut unmapped, mut chain) = (CutReason::NoMapping, snapshot.chain.peekable());
    let first_record = registers.get(arch.frame_pointer);
    for _ in 0..MOST_FRAMES {
        let (frame, Rule(step)) = code.at(Address(address - u64::from(!walk.interrupted))).ok_or(unmapped)?;
        frames.push(frame);
        let is_trampoline = !walk.interrupted
            && (*step == Step::Planted || matches!(step, Step::Frame(rule) if rule.is_signal));
        let is_guess = match step {
            Step::Frame(_) => !walk.stack_pointer_is_exact,
            _ => *step == Step::TryFramePointer,
        };
        unmapped = if is_guess { CutReason::NoUnwindInfo } else { CutReason::BadUnwindInfo };
        let mut may_follow_chain = true;
        let next = match step {
            Step::Root => return Ok(()),
            Step::Planted => Ok(0),
            Step::Stop(reason) => return Err(*reason),
            Step::Frame(rule) => {
                walk.apply(rule).inspect_err(|_| may_follow_chain = keeps_frame_pointer(step, arch))
            }
            Step::TryFramePointer => {
                let chained = chain.peek().filter(|_| walk.registers.get(arch.frame_pointer) == first_record);
                walk.follow_link(code, chained.copied()).map_or_else(|| walk.follow_frame_pointer(), Ok)
            }
        };
        // Nothing called the trampoline, so the byte before it belongs to a stranger.
        if is_trampoline && let Some((frame, _)) = code.at(Address(address)) {
            frames.pop();
            frames.push(frame);
        }
        address = match next {
            Ok(0) if !is_guess => return Ok(()),
            Ok(0) | Err(Failure::Other) => return Err(unmapped),
            Ok(next) => next,
            Err(Failure::Memory) => {
                let position = walk
                    .position_in_chain(first_record)
                    .filter(|_| may_follow_chain)
                    .ok_or(walk.beyond_copy)?;
                return follow_chain(chain.skip(position), arch, code, frames).ok_or(walk.beyond_copy);
            }
        };
    }
    Err(CutReason::BadUnwindInfo)
}

/// Whether the frame pointer, at an instruction with this rule, points at that function's own
/// record of its caller's frame pointer and return address.
fn keeps_frame_pointer(step: &Step, arch: &Conventions) -> bool {
    let Step::Frame(rule) = step else { return *step == Step::TryFramePointer };
    let (Some(record), Some(caller)) = (rule.slot_of(arch.frame_pointer), rule.slot_of(rule.return_address))
    else {
        return false;
    };
    let anchored = matches!(rule.frame, FrameAddress::Register(base, _) if base == arch.frame_pointer);
    caller.wrapping_sub(record) == 8 && (anchored || !arch.frame_record_on_top)
}

/// Goes on with the kernel's chain, which is right for as long as each function keeps a frame pointer.
fn follow_chain<C: Code>(
    chain: impl Iterator<Item = u64>,
    arch: &Conventions,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> Option<()> {
    for address in chain {
        let (frame, Rule(step)) = code.at(Address((address & arch.address_mask).checked_sub(1)?))?;
        frames.push(frame);
        if !keeps_frame_pointer(step, arch) {
            return (*step == Step::Root).then_some(());
        }
    }
    None
}

impl Rule {
    /// Whether a chain of frame pointers leads on from an instruction with this rule.
    pub fn keeps_frame_pointer(&self, arch: Arch) -> bool {
        Conventions::of(arch).is_some_and(|arch| keeps_frame_pointer(&self.0, arch))
    }
}

impl FrameRule {
    fn slot_of(&self, register: u8) -> Option<i64> {
        self.saved.iter().find_map(|saved| match saved {
            (saved, Recovery::At(offset)) if *saved == register => Some(*offset),
            _ => None,
        })
    }
}

#[derive(Clone, Copy)]
struct Stack<'a> {
    base: u64,
    bytes: &'a [u8],
}

impl Stack<'_> {
    fn read(self, address: u64) -> Option<u64> {
        let start = usize::try_from(address.checked_sub(self.base)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(start..)?.first_chunk()?))
    }
}

struct Walk<'a> {
    arch: &'static Conventions,
    registers: Registers,
    /// The caller's registers that the current rule names, until the step is sure.
    recovered: Registers,
    stack: Stack<'a>,
    /// Whether the current frame was stopped at an instruction, rather than making a call.
    interrupted: bool,
    stack_pointer_is_exact: bool,
    /// What it means if the next read misses the copy.
    beyond_copy: CutReason,
}

impl Walk<'_> {
    fn register(&self, register: u8) -> Result<u64, Failure> {
        self.registers.get(register).ok_or(Failure::Other)
    }

    fn evaluate(&self, code: &[u8], initial: Option<u64>) -> Result<u64, Failure> {
        expression::evaluate(code, initial, &self.registers, |address| self.stack.read(address))
    }

    fn frame_address(&self, rule: &FrameRule) -> Result<u64, Failure> {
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
        let load = |address: u64| match self.stack.read(address) {
            Some(value) => Ok(value),
            // In an epilogue the rules still name the slot of a register that has been popped.
            None if self.interrupted && self.stack.base.wrapping_sub(address) <= 256 => {
                self.register(register)
            }
            None => Err(Failure::Memory),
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
    fn apply(&mut self, rule: &FrameRule) -> Result<u64, Failure> {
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
        if rule.is_signal {
            if stack_pointer.wrapping_sub(old_stack_pointer) > LARGEST_SIGNAL_FRAME {
                self.beyond_copy = CutReason::AlternateSignalStack;
            }
        } else if stack_pointer < old_stack_pointer
            || (stack_pointer == old_stack_pointer && !self.interrupted)
        {
            return Err(Failure::Other);
        }
        for (register, _) in &rule.saved {
            self.registers.set(*register, self.recovered.get(*register));
        }
        self.registers.set(self.arch.stack_pointer, Some(stack_pointer));
        self.registers.set(self.arch.instruction_pointer, Some(address));
        (self.interrupted, self.stack_pointer_is_exact) = (rule.is_signal, true);
        Ok(address)
    }

    /// Leaves a function that has no tables and has not saved its return address, as in the aarch64 vDSO.
    /// The frame pointer is then still its caller's, and following that would skip the caller. `chained`
    /// is the return address that the kernel found at the frame pointer, which may lie beyond the copy.
    fn follow_link(&mut self, code: &mut impl Code, chained: Option<u64>) -> Option<u64> {
        let link = self.arch.link_register.filter(|_| self.interrupted)?;
        let address = self.registers.get(link)? & self.arch.address_mask;
        let saved = self.stack.read(self.registers.get(self.arch.frame_pointer)?.wrapping_add(8));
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

    fn follow_frame_pointer(&mut self) -> Result<u64, Failure> {
        let record = self.register(self.arch.frame_pointer)?;
        if record % 8 != 0 || record.wrapping_sub(self.register(self.arch.stack_pointer)?) > LARGEST_FRAME {
            return Err(Failure::Other);
        }
        let read = |offset: u64| self.stack.read(record.wrapping_add(offset)).ok_or(Failure::Memory);
        let (frame_pointer, address) = (read(0)?, read(8)? & self.arch.address_mask);
        self.registers = Registers::NONE;
        self.registers.set(self.arch.frame_pointer, Some(frame_pointer));
        self.registers.set(self.arch.stack_pointer, Some(record.wrapping_add(16)));
        self.registers.set(self.arch.instruction_pointer, Some(address));
        (self.interrupted, self.stack_pointer_is_exact) = (false, self.arch.frame_record_on_top);
        Ok(address)
    }

    /// How many steps the kernel took from the `first` frame pointer to reach the current one.
    fn position_in_chain(&self, first: Option<u64>) -> Option<usize> {
        let current = self.registers.get(self.arch.frame_pointer)?;
        let records = std::iter::successors(first, |record| self.stack.read(*record));
        records.take(MOST_FRAMES).position(|record| record == current)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;

    /// Functions of 0x100 bytes each, from address 0x100.
    struct Functions(Vec<Rule>);

    impl Code for Functions {
        type Frame = u64;

        fn at(&mut self, address: Address) -> Option<(u64, &Rule)> {
            Some((address.0, self.0.get(((address.0 >> 8) as usize).checked_sub(1)?)?))
        }
    }

    const BASE: u64 = 0x7000;
    const ROOT: Rule = Rule(Step::Root);

    fn shared(rule: FrameRule) -> Rule {
        Rule(Step::Frame(Arc::new(rule)))
    }

    fn rule(base: u8, offset: i64, saved: &[(u8, i64)], return_address: u8) -> Rule {
        let saved = saved.iter().map(|(register, at)| (*register, Recovery::At(*at))).collect();
        shared(FrameRule {
            frame: FrameAddress::Register(base, offset),
            saved,
            return_address,
            is_signal: false,
        })
    }

    fn plain() -> Rule {
        rule(7, 8, &[(16, -8)], 16)
    }

    fn with_frame_pointer() -> Rule {
        rule(6, 16, &[(6, -16), (16, -8)], 16)
    }

    fn walk(
        arch: Arch,
        rules: &[Rule],
        known: &[(u8, u64)],
        stack: &[u64],
        chain: &[u64],
    ) -> (Vec<u64>, Result<(), CutReason>) {
        let mut registers = Registers::NONE;
        known.iter().for_each(|(register, value)| registers.set(*register, Some(*value)));
        let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
        let snapshot =
            Snapshot { arch, registers, stack: &bytes, filled: true, chain: chain.iter().copied() };
        let mut frames = Vec::new();
        let end = unwind(snapshot, &mut Functions(rules.to_vec()), &mut frames);
        (frames, end)
    }

    fn walk_x86(rules: &[Rule], rbp: u64, stack: &[u64], chain: &[u64]) -> (Vec<u64>, Result<(), CutReason>) {
        walk(Arch::X86_64, rules, &[(16, 0x110), (7, BASE), (6, rbp)], stack, chain)
    }

    #[test]
    fn a_call_at_the_very_end_of_a_function_belongs_to_that_function() {
        let rules = [plain(), plain(), Rule::stop(CutReason::FileMissing), ROOT];
        assert_eq!(walk_x86(&rules, 0, &[0x300, 0x410], &[]), (vec![0x110, 0x2ff, 0x40f], Ok(())));
    }

    #[test]
    fn a_copy_that_runs_out_and_a_wild_return_address_have_their_reasons() {
        assert_eq!(
            walk_x86(&[plain()], 0, &[0x120], &[]),
            (vec![0x110, 0x11f], Err(CutReason::StackTooDeep))
        );
        assert_eq!(walk_x86(&[plain()], 0, &[0x9999], &[]), (vec![0x110], Err(CutReason::BadUnwindInfo)));
        assert_eq!(
            walk_x86(&[Rule::TRY_FRAME_POINTER], 5, &[0], &[]),
            (vec![0x110], Err(CutReason::NoUnwindInfo))
        );
    }

    #[test]
    fn the_kernels_chain_continues_a_stack_only_while_frame_pointers_are_kept() {
        let (stack, chain) = ([BASE + 0x9000, 0x120], [0x120, 0x210, 0x310]);
        let whole = walk_x86(&[with_frame_pointer(), with_frame_pointer(), ROOT], BASE, &stack, &chain);
        assert_eq!(whole, (vec![0x110, 0x11f, 0x20f, 0x30f], Ok(())));
        let cut = walk_x86(&[with_frame_pointer(), plain(), ROOT], BASE, &stack, &chain);
        assert_eq!(cut, (vec![0x110, 0x11f, 0x20f], Err(CutReason::StackTooDeep)));
    }

    #[test]
    fn an_aarch64_handler_returns_through_the_kernels_frame_to_a_signed_address() {
        let arch = Conventions::of(Arch::Aarch64).unwrap();
        let rules =
            [shared((arch.entry_rule)()), shared((arch.signal_rule)()), rule(31, 16, &[(30, -8)], 30), ROOT];
        let mut stack = [0; 80];
        // x0 is at byte 312, so sp and pc are words 70 and 71.
        (stack[70], stack[71], stack[79]) = (BASE + 78 * 8, 0x300, 0x0023_0000_0000_0410);
        let frames = walk(Arch::Aarch64, &rules, &[(32, 0x110), (31, BASE), (30, 0x210)], &stack, &[]);
        assert_eq!(frames, (vec![0x110, 0x210, 0x300, 0x40f], Ok(())));
    }

    #[test]
    fn an_aarch64_function_without_tables_has_its_caller_with_or_without_a_frame_record() {
        let rules = [Rule::TRY_FRAME_POINTER, rule(31, 16, &[(29, -16), (30, -8)], 30), ROOT];
        let stack = [BASE + 16, 0x210, 0, 0x310];
        // A leaf; a function with a record; and the same after a call of its own.
        for (frame_pointer, link) in [(BASE + 16, 0x210), (BASE, 0x210), (BASE, 0x108)] {
            let registers = [(32, 0x110), (31, BASE), (29, frame_pointer), (30, link)];
            let frames = walk(Arch::Aarch64, &rules, &registers, &stack, &[]);
            assert_eq!(frames, (vec![0x110, 0x20f, 0x30f], Ok(())));
        }
    }

    #[test]
    fn the_link_register_neither_repeats_a_caller_nor_guesses_beyond_one() {
        let registers = [(32, 0x110), (31, BASE), (29, BASE + 0x9000), (30, 0x210)];
        let under = |caller: Rule, stack: &[u64], chain: &[u64]| {
            walk(Arch::Aarch64, &[Rule::TRY_FRAME_POINTER, caller, ROOT], &registers, stack, chain)
        };
        for chain in [&[0x210, 0x310][..], &[0x310]] {
            let frames = under(rule(31, 16, &[(29, -16), (30, -8)], 30), &[0], chain);
            assert_eq!(frames, (vec![0x110, 0x20f, 0x30f], Ok(())));
        }
        let without_record = under(rule(31, 16, &[(30, -8)], 30), &[0, 0x310], &[]);
        assert_eq!(without_record, (vec![0x110, 0x20f], Err(CutReason::NoUnwindInfo)));

        let mut stack = [0; 80];
        (stack[70], stack[71]) = (BASE + 78 * 8, 0x300);
        let trampoline = shared((Conventions::of(Arch::Aarch64).unwrap().signal_rule)());
        assert_eq!(under(trampoline, &stack, &[]), (vec![0x110, 0x210, 0x300], Ok(())));
    }

    proptest! {
        #[test]
        fn any_stack_ends(
            rbp in prop_oneof![BASE..BASE + 256, any::<u64>()],
            stack in prop::collection::vec(prop_oneof![0u64..0x600, BASE..BASE + 256, any::<u64>()], 0..40),
        ) {
            let signal = shared((Conventions::of(Arch::X86_64).unwrap().signal_rule)());
            let rules = [with_frame_pointer(), plain(), Rule::TRY_FRAME_POINTER, signal];
            let (frames, _) = walk_x86(&rules, rbp, &stack, &stack);
            prop_assert!(!frames.is_empty() && frames.len() <= MOST_FRAMES + stack.len());
        }
    }
}
