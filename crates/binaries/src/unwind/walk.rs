//! The walk itself. It does no I/O: code and stack both come from its caller.
//!
//! A return address points after its call, which for a call that never returns is already the next
//! function. So a caller is looked up one byte earlier. The sampled instruction, and one that a
//! signal interrupted, are looked up as they are.

use stallscope_types::{Address, Arch, CutReason, LONGEST_WALK};

use super::chain::{self, Callee, ChainEnd};
use super::copy::StackCopy;
use super::expression::Failure;
use super::frame::FrameCursor;
use super::rule::{Registers, Rule, StackSwitch, Step};
use super::trail::{Mark, Trail};
use super::{Code, Conventions};

/// A thread at the moment of a sample.
pub struct Snapshot<'a, Chain> {
    /// Its instruction set.
    pub arch: Arch,
    /// Its registers.
    pub registers: Registers,
    /// Its stack.
    pub stack: StackCopy<'a>,
    /// The return addresses that the kernel found by following frame pointers.
    pub chain: Chain,
}

/// How a walk ended.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    /// An error is why the frames stop short of the root.
    pub end: Result<(), CutReason>,
    /// So many of the outermost frames are those of the last walk, and have not been appended.
    pub kept: usize,
    /// The stack pointer of the last frame that was appended.
    pub reach: Address,
}

/// Appends the thread's frames to `frames`, innermost first, apart from those that are still as on its `trail`.
pub fn unwind<C: Code>(
    snapshot: Snapshot<'_, impl Iterator<Item = u64> + Clone>,
    code: &mut C,
    trail: &mut Trail,
    frames: &mut Vec<C::Frame>,
) -> Walk {
    let start = Conventions::of(snapshot.arch).ok_or(CutReason::UnsupportedArchitecture).and_then(|arch| {
        let address = snapshot.registers.get(arch.instruction_pointer).ok_or(CutReason::NoUserStack)?;
        Ok((address, FrameCursor::new(arch, snapshot.registers, snapshot.stack)?))
    });
    let first = frames.len();
    trail.begin();
    let (ending, reach) = match start {
        Ok((address, mut cursor)) => {
            (walk(address, &mut cursor, snapshot.chain, code, trail, frames), Address(cursor.stack_pointer()))
        }
        Err(reason) => (Err(reason), Address(0)),
    };
    let ending = if frames.len() - first > LONGEST_WALK { Err(CutReason::StackTooDeep) } else { ending };
    frames.truncate(first + LONGEST_WALK);
    let kept = match ending {
        Ok(Ending::Rejoined(kept)) => kept,
        Ok(Ending::MarkedRoot) => 0,
        Ok(Ending::OtherRoot) | Err(_) => {
            trail.clear();
            0
        }
    };
    Walk { end: ending.map(drop), kept, reach }
}

/// How a walk came to its root.
#[derive(Clone, Copy)]
enum Ending {
    /// By so many frames of the trail.
    Rejoined(usize),
    /// By rules, and so that the trail now leads there.
    MarkedRoot,
    OtherRoot,
}

fn walk<C: Code>(
    mut address: u64,
    cursor: &mut FrameCursor<'_>,
    chain: impl Iterator<Item = u64> + Clone,
    code: &mut C,
    trail: &mut Trail,
    frames: &mut Vec<C::Frame>,
) -> Result<Ending, CutReason> {
    let (arch, mut unmapped) = (cursor.arch, CutReason::NoMapping);
    let last = frames.len() + LONGEST_WALK;
    for _ in 0..cursor.stack.most_frames().min(LONGEST_WALK + 1) {
        let is_after_call =
            !cursor.interrupted && cursor.stack_pointer_is_exact && !cursor.came_by_link_register;
        if is_after_call && let Some(kept) = trail.rejoin(cursor, address, last.saturating_sub(frames.len()))
        {
            return Ok(Ending::Rejoined(kept));
        }
        if let Some(caller) = cursor.offer(address, code, frames)? {
            trail.pass(None);
            (address, unmapped) = (caller, CutReason::RuntimeFrame);
            if frames.len() > last {
                return Err(CutReason::StackTooDeep);
            }
            continue;
        }
        let here = Address(address.wrapping_sub(u64::from(!cursor.interrupted)));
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
        let (is_root, is_go_root) =
            (matches!(step, Step::Root | Step::GoRoot | Step::ContextStart), *step == Step::GoRoot);
        trail.pass(match step {
            Step::Frame(rule) if is_after_call => Mark::of(cursor, address, Some(rule)),
            _ if is_root && is_after_call => Mark::of(cursor, address, None),
            _ => None,
        });
        let mut callee = Callee { address: here, has_record: true, leaves_goroutine: false };
        let next = match step {
            Step::Root | Step::GoRoot | Step::ContextStart => Ok(0),
            Step::Stop(reason) => return Err(*reason),
            Step::Frame(rule) => cursor
                .apply(rule)
                .inspect_err(|_| callee.has_record = step.has_record(arch) && cursor.has_made_record(rule)),
            Step::Switch(switch) => {
                match cross_stack_switch(&switch.clone(), here, cursor, chain.clone(), code, frames)? {
                    Some(next) => Ok(next),
                    None => return Ok(Ending::OtherRoot),
                }
            }
            Step::Frameless => leave_frameless(here, cursor, code, frames).ok_or(Failure::Other),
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
            // Go moves its stacks, and keeps their bounds itself.
            _ if is_root => {
                trail.end_at_root(cursor, !is_go_root);
                return Ok(Ending::MarkedRoot);
            }
            Ok(0) if !is_guess => return Ok(Ending::OtherRoot),
            // Go's own linker drops the tables of C code, whose frame pointer may still be the goroutine's.
            Err(Failure::Other) if has_no_rule => {
                let callee = Callee { has_record: false, ..callee };
                return chain::follow(callee, cursor.returns(chain), arch, code, frames)
                    .or(unmapped)
                    .map(|()| Ending::OtherRoot);
            }
            Ok(0) | Err(Failure::Other) => return Err(unmapped),
            Ok(next) => next,
            Err(Failure::Memory) => {
                return chain::follow(callee, cursor.returns(chain), arch, code, frames)
                    .or(cursor.beyond_copy().unwrap_or(unmapped))
                    .map(|()| Ending::OtherRoot);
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
