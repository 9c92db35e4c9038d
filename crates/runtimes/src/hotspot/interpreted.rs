//! Stepping over an interpreted frame.
//!
//! It has a frame pointer, and fixed slots below that: its caller's stack pointer, its method, and its place in the
//! bytecode. The tables do not state all of those, so they are from `frame_x86.hpp` and `frame_aarch64.hpp`. While a
//! frame is being made or undone, the registers have what it lacks.

use std::rc::Rc;

use stallscope_binaries::unwind::{CallerFrame, CurrentFrame};

use super::blob::{Blob, Kind};
use super::caller::{by_record, without_record};
use super::vm::Vm;
use crate::{Frame, Moment};

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const SENDER_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;
/// By their DWARF numbers: rax or the link register, rbx or x12, and r13 or x22.
const RETURN_REGISTER: u8 = if IS_AARCH64 { 30 } else { 0 };
const METHOD_REGISTER: u8 = if IS_AARCH64 { 12 } else { 3 };
const BYTECODE_REGISTER: u8 = if IS_AARCH64 { 22 } else { 13 };
/// The local variables of a method take no more.
const LARGEST_LOCALS: u64 = 64 << 10;

fn bytecode_slot(version: u32) -> u64 {
    if version == 8 { 7 } else { 8 + u64::from(IS_AARCH64) }
}

/// The register in which a caller passes its stack pointer: r13, or x13 and from JDK 20 x19.
fn sender_register(version: u32) -> u8 {
    if IS_AARCH64 && version >= 20 { 19 } else { 13 }
}

fn slot(frame: &CurrentFrame<'_>, number: u64) -> Option<u64> {
    frame.word(frame.frame_pointer()?.checked_sub(8 * number)?)
}

/// A register that points into the stack nearby.
fn stack_address(frame: &CurrentFrame<'_>, register: u8) -> Option<u64> {
    frame.register(register).filter(|address| frame.within(LARGEST_LOCALS).contains(address))
}

/// The callers that a frame may have while it is being made.
pub(super) fn entering(frame: &CurrentFrame<'_>, version: u32) -> Vec<CallerFrame> {
    let Some(sender) = stack_address(frame, sender_register(version)) else { return Vec::new() };
    let record = frame.frame_pointer().filter(|record| (frame.stack_pointer()..sender).contains(record));
    let recorded = record
        .and_then(|record| by_record(frame, record))
        .map(|it| CallerFrame { stack_pointer: sender, ..it });
    let pushed = frame.word(frame.stack_pointer()).filter(|_| !IS_AARCH64);
    let bare = pushed.into_iter().chain(frame.register(RETURN_REGISTER));
    recorded.into_iter().chain(bare.map(|address| without_record(frame, address, sender))).collect()
}

/// The same on x86-64 after its record is gone. The return address is then popped into r13, and rbx has the stack pointer.
fn leaving(frame: &CurrentFrame<'_>) -> Vec<CallerFrame> {
    let Some(sender) = stack_address(frame, METHOD_REGISTER).filter(|_| !IS_AARCH64) else {
        return Vec::new();
    };
    let addresses = frame.word(frame.stack_pointer()).into_iter().chain(frame.register(BYTECODE_REGISTER));
    addresses.map(|address| without_record(frame, address, sender)).collect()
}

/// The caller of a frame that is being made or undone. Where that is interpreted too, the frame pointer is its own, and
/// this is not needed.
fn between_frames(vm: &mut Vm, moment: Moment<'_>, frame: &CurrentFrame<'_>) -> Option<CallerFrame> {
    // On aarch64 the caller's stack pointer stays in its register, but so does the method.
    let is_made = IS_AARCH64 && slot(frame, METHOD_SLOT) == frame.register(METHOD_REGISTER);
    let callers = if is_made { Vec::new() } else { [entering(frame, vm.version), leaving(frame)].concat() };
    let caller = callers.into_iter().find(|caller| vm.can_return_to(moment, caller))?;
    let is_interpreted = vm.blob(moment, caller.address)?.0.kind == Kind::Interpreter;
    (!is_interpreted || caller.frame_pointer != frame.frame_pointer()).then_some(caller)
}

/// Appends what stands for `frame`, and returns its caller.
pub(super) fn step(
    vm: &mut Vm,
    moment: Moment<'_>,
    frame: &CurrentFrame<'_>,
    interpreter: &Blob,
    out: &mut Vec<Frame>,
) -> Option<CallerFrame> {
    let without_method = || Frame::At(Rc::clone(&interpreter.stub), 0);
    if let Some(caller) = frame.is_interrupted().then(|| between_frames(vm, moment, frame)).flatten() {
        out.push(without_method());
        return Some(caller);
    }
    let (record, last_slot) = (frame.frame_pointer(), bytecode_slot(vm.version));
    let has_slots =
        record.is_some_and(|record| record.saturating_sub(frame.stack_pointer()) >= 8 * last_slot);
    let named = slot(frame, METHOD_SLOT).filter(|_| has_slots).and_then(|address| {
        let method = vm.method(moment, address)?;
        let places = [frame.register(BYTECODE_REGISTER), slot(frame, last_slot)];
        let place = places.into_iter().flatten().find(|place| method.bytecode.contains(place));
        Some(method.frame(place.map(|place| (place - method.bytecode.start) as u32)))
    });
    out.push(named.unwrap_or_else(|| if has_slots { vm.gap(moment) } else { without_method() }));

    let mut caller = by_record(frame, record.filter(|record| *record >= frame.stack_pointer())?)?;
    // A compiled caller's frame was extended for the arguments, and counts from where it ended before that.
    caller.stack_pointer = caller.stack_pointer.max(slot(frame, SENDER_SLOT).unwrap_or(0));
    vm.can_return_to(moment, &caller).then_some(caller)
}
