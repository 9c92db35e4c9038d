//! The walk itself. It does no I/O: code and stack both come from its caller.
//!
//! A return address points after its call, which for a call that never returns is already the next
//! function. So a caller is looked up one byte earlier. The sampled instruction, and one that a
//! signal interrupted, are looked up as they are.

use stallscope_types::{Address, Arch, CutReason};

use super::chain::{self, Callee, ChainEnd};
use super::expression::Failure;
use super::frame::FrameCursor;
use super::rule::{Registers, Rule, StackSwitch, Step};
use super::{Code, Conventions, MAX_FRAMES};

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
    snapshot: Snapshot<'_, impl Iterator<Item = u64> + Clone>,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> Result<(), CutReason> {
    let arch = Conventions::of(snapshot.arch).ok_or(CutReason::UnsupportedArchitecture)?;
    let mut address = snapshot.registers.get(arch.instruction_pointer).ok_or(CutReason::NoUserStack)?;
    let mut cursor = FrameCursor::new(arch, snapshot.registers, snapshot.stack, snapshot.filled)?;
    let (mut unmapped, chain) = (CutReason::NoMapping, snapshot.chain);
    for _ in 0..MAX_FRAMES {
        let here = Address(address - u64::from(!cursor.interrupted));
        let (frame, Rule(step)) = code.at(here).ok_or(unmapped)?;
        let step = match step {
            Step::AfterClone(_) if cursor.is_new_thread() => &Step::Root,
            Step::AfterClone(parent) => &parent.0,
            // It would have lost its own return address with a call, so nothing returns to it.
            Step::Frame(rule) if cursor.came_by_link_register && !rule.saves_return_address() => {
                return Err(unmapped);
            }
            step => step,
        };
        frames.push(frame);
        let is_trampoline = !cursor.interrupted
            && (*step == Step::ContextStart
                || matches!(step, Step::Frame(rule) if rule.is_signal && !rule.is_go));
        let has_no_rule = matches!(step, Step::TryFramePointer | Step::Frameless);
        let is_guess = has_no_rule || matches!(step, Step::Frame(_)) && !cursor.stack_pointer_is_exact;
        unmapped = if is_guess { CutReason::NoUnwindInfo } else { CutReason::BadUnwindInfo };
        let mut callee = Callee { address: here, has_record: true, leaves_goroutine: false };
        let next = match step {
            Step::Root | Step::GoRoot => return Ok(()),
            Step::ContextStart => Ok(0),
            Step::Stop(reason) => return Err(*reason),
            Step::Frame(rule) => cursor
                .apply(rule)
                .inspect_err(|_| callee.has_record = step.has_record(arch) && cursor.has_made_record(rule)),
            Step::Switch(switch) => {
                match cross_stack_switch(&switch.clone(), here, &mut cursor, chain.clone(), code, frames)? {
                    Some(next) => Ok(next),
                    None => return Ok(()),
                }
            }
            Step::Frameless => leave_frameless(here, &mut cursor, code, frames).ok_or(Failure::Other),
            Step::TryFramePointer | Step::AfterClone(_) => cursor
                .follow_link_register(code, chain.clone().next())
                .map_or_else(|| cursor.follow_frame_pointer(), Ok),
        };
        // Nothing called the trampoline, so pc - 1 would fall in the previous function.
        if is_trampoline && let Some((frame, _)) = code.at(Address(address)) {
            frames.pop();
            frames.push(frame);
        }
        address = match next {
            Ok(0) if !is_guess => return Ok(()),
            // Go's own linker drops the tables of C code, whose frame pointer may still be the goroutine's.
            Err(Failure::Other) if has_no_rule => {
                let callee = Callee { has_record: false, ..callee };
                return chain::follow(callee, cursor.returns(chain), arch, code, frames).or(unmapped);
            }
            Ok(0) | Err(Failure::Other) => return Err(unmapped),
            Ok(next) => next,
            Err(Failure::Memory) => {
                return chain::follow(callee, cursor.returns(chain), arch, code, frames)
                    .or(cursor.beyond_copy);
            }
        };
    }
    Err(CutReason::BadUnwindInfo)
}

/// Leaves a function that has no tables and no frame record. Returns the address from which the walk goes on.
fn leave_frameless<C: Code>(
    address: Address,
    cursor: &mut FrameCursor<'_>,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> Option<u64> {
    cursor.find_return(code, address).or_else(|| {
        let next = cursor.follow_frame_pointer().ok()?;
        code.at(Address(next.checked_sub(1)?))?;
        frames.push(code.missing());
        Some(next)
    })
}

/// Leaves a function of Go's runtime whose callers are on another stack. Returns the address from which the walk goes
/// on by rules, or `None` if it has reached the root.
fn cross_stack_switch<C: Code>(
    switch: &StackSwitch,
    address: Address,
    cursor: &mut FrameCursor<'_>,
    chain: impl Iterator<Item = u64>,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> Result<Option<u64>, CutReason> {
    let (arch, known) = (cursor.arch, frames.len());
    // A sample may fall before the function has made its record.
    let has_record = switch.has_frame_record && !cursor.interrupted;
    let callee = Callee { address, has_record, leaves_goroutine: switch.leaves_goroutine };
    let end = chain::follow(callee, cursor.returns(chain), arch, code, frames);
    let Err(reason) = end.or(CutReason::StackSwitch) else { return Ok(None) };
    // Under a callback from C lie the goroutine's frames from before it called C, unless C started the thread.
    // The first of those is only the runtime's marker for a switch.
    let marker = switch.goroutine.as_ref().and_then(|rule| cursor.apply(rule).ok());
    let next = marker.and_then(|marker| match code.at(Address(marker))? {
        (_, Rule(Step::Frame(rule))) if rule.is_go => cursor.apply(rule).ok(),
        _ => None,
    });
    let next = next.ok_or(reason)?;
    if end != ChainEnd::Broken {
        frames.truncate(known);
    }
    frames.push(code.missing());
    Ok(Some(next))
}
