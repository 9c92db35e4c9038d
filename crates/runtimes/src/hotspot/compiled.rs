//! Stepping over the frame of a compiled method or of a stub.
//!
//! At a call from Java the frame has the size that its blob states. Anywhere else it may have another, so each way of
//! leaving it is tried in order of likelihood, and the first that leads to a place which can be returned to is taken.

use stallscope_binaries::unwind::{CallerFrame, CurrentFrame};
use stallscope_types::{Language, MissReason};

use super::blob::{Blob, Kind};
use super::caller::{by_record, without_record};
use super::interpreted;
use super::shape::{RECORD_BYTES, Shape};
use super::vm::Vm;
use crate::{Frame, Moment};

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const LINK_REGISTER: u8 = 30;
/// The shape on entry to any function.
const AT_ENTRY: Shape = Shape::Bare(if IS_AARCH64 { 0 } else { 8 });
/// The collector's barriers push all registers, which take at most so many words.
const MOST_PUSHED_WORDS: i64 = 320;
/// A stub's frame pointer is no further above its stack pointer.
const LARGEST_STUB_FRAME: u64 = 8 << 10;

fn by_shape(frame: &CurrentFrame<'_>, blob: &Blob, shape: Shape) -> Option<CallerFrame> {
    let at = |offset: i64| frame.stack_pointer().checked_add_signed(offset).filter(|_| offset >= 0);
    match shape {
        Shape::Whole(_) if blob.frame_bytes == 0 => None,
        Shape::Whole(start) => by_record(frame, at(start + blob.frame_bytes.cast_signed() - RECORD_BYTES)?),
        Shape::Record(offset) => by_record(frame, at(offset)?),
        Shape::Bare(end) if IS_AARCH64 => {
            Some(without_record(frame, frame.register(LINK_REGISTER)?, at(end)?))
        }
        Shape::Bare(end) => Some(without_record(frame, frame.word(at(end - 8)?)?, at(end)?)),
        Shape::FramePointer => by_record(
            frame,
            frame.frame_pointer().filter(|it| frame.within(LARGEST_STUB_FRAME).contains(it))?,
        ),
    }
}

/// The shapes that a frame may have where its instructions show `shown`, likeliest first.
fn likely_shapes(frame: &CurrentFrame<'_>, blob: &Blob, shown: Option<Shape>) -> Vec<Shape> {
    let is_certain = |shape: &Shape| !matches!(shape, Shape::Whole(_));
    let at_entry = frame.is_interrupted().then_some(AT_ENTRY);
    let (whole, by_pointer) = (Some(Shape::Whole(0)), Some(Shape::FramePointer));
    let shapes = match &blob.kind {
        Kind::Method(method) if frame.address().0 >= method.stubs => [at_entry, whole, None, None],
        Kind::Method(_) => [shown, whole, at_entry, at_entry.and(Some(Shape::Record(0)))],
        // The link register may be left over from a call of the stub's own.
        _ if IS_AARCH64 && blob.frame_bytes > 0 => [shown.filter(is_certain), whole, by_pointer, at_entry],
        _ => [shown.filter(is_certain), at_entry, whole, by_pointer],
    };
    shapes.into_iter().flatten().collect()
}

/// Appends what stands for `frame`, which is in `blob`, and returns its caller.
pub(super) fn step(
    vm: &mut Vm,
    moment: Moment<'_>,
    frame: &CurrentFrame<'_>,
    (blob, is_sure): (&Blob, bool),
    out: &mut Vec<Frame>,
) -> Option<CallerFrame> {
    let (address, is_interrupted) = (frame.address(), frame.is_interrupted());
    let address = match &blob.kind {
        Kind::Method(method) if !is_interrupted && address.0 >= method.stubs => {
            let original = frame.word(frame.stack_pointer().wrapping_add(method.original_return));
            original
                .map(|word| frame.code_address(word))
                .filter(|it| blob.code.contains(&it.0))
                .unwrap_or(address)
        }
        _ => address,
    };
    let site = vm.site(moment, blob, address, is_interrupted);
    vm.name(moment, blob, site.as_deref().filter(|_| is_sure), out);
    if address == vm.call_stub_return {
        return by_record(frame, frame.frame_pointer().filter(|record| *record >= frame.stack_pointer())?);
    } else if site.as_ref().is_some_and(|site| site.has_descriptor) {
        return by_shape(frame, blob, Shape::Whole(0)).filter(|caller| vm.can_return_to(moment, caller));
    }
    let is_barrier =
        blob.has_return_barrier() && !is_interrupted && site.as_ref().is_some_and(|site| !site.follows_call);
    if is_barrier {
        out.push(Frame::Gap(Language::Java, MissReason::RuntimeUnreadable));
    }

    let likely =
        if is_barrier { Vec::new() } else { likely_shapes(frame, blob, site.map(|site| site.shape)) };
    let is_stub = blob.kind == Kind::Stub;
    // An adapter between compiled code and the interpreter moves the arguments over the return address.
    let adapted = blob.stub.name.contains("adapters").then(|| interpreted::entering(frame, vm.version));
    let mut adapted = adapted.into_iter().flatten();
    // A thread that stops at a safepoint is made to look as if it had called this stub from there.
    let is_interrupted = blob.stub.name == "SafepointBlob";
    let mut is_caller = |caller: &CallerFrame, may_be_native: bool| {
        let is_native = may_be_native && (moment.has_native_code)(caller.address);
        is_native || is_interrupted && vm.has_code_at(caller.address) || vm.can_return_to(moment, caller)
    };
    // Below the frame pointer of a stub lies room for registers, which may have the return addresses of earlier calls.
    let record = frame
        .frame_pointer()
        .filter(|it| is_stub && !is_barrier && frame.within(LARGEST_STUB_FRAME).contains(it));
    let skipped = record.map_or(blob.frame_bytes.saturating_sub_signed(RECORD_BYTES), |record| {
        record - frame.stack_pointer()
    });
    let first_pushed = skipped.cast_signed() / 8;
    let pushed = (first_pushed..first_pushed + MOST_PUSHED_WORDS)
        .flat_map(|word| [Shape::Record(8 * word), Shape::Bare(8 * word + 8)])
        .filter(|shape| is_stub && !IS_AARCH64 || matches!(shape, Shape::Record(_)));
    let found = (likely
        .iter()
        .filter_map(|shape| by_shape(frame, blob, *shape))
        .find(|it| is_caller(it, false)))
    .or_else(|| adapted.find(|it| is_caller(it, false)))
    .or_else(|| {
        likely.iter().filter_map(|shape| by_shape(frame, blob, *shape)).find(|it| is_caller(it, is_stub))
    })
    .or_else(|| pushed.filter_map(|shape| by_shape(frame, blob, shape)).find(|it| is_caller(it, false)))?;
    Some(CallerFrame { is_interrupted, ..found })
}
