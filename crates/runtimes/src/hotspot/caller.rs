//! The two places in which a frame has its caller.

use stallscope_binaries::unwind::{CallerFrame, CurrentFrame};

use super::shape::RECORD_BYTES;

/// The caller in the frame record at `address`.
pub(super) fn by_record(frame: &CurrentFrame<'_>, address: u64) -> Option<CallerFrame> {
    Some(CallerFrame {
        address: frame.code_address(frame.word(address.checked_add(8)?)?),
        stack_pointer: address.checked_add_signed(RECORD_BYTES)?,
        frame_pointer: frame.word(address),
        is_interrupted: false,
    })
}

/// The caller of a frame that has not changed the frame pointer.
pub(super) fn without_record(frame: &CurrentFrame<'_>, address: u64, stack_pointer: u64) -> CallerFrame {
    let (address, frame_pointer) = (frame.code_address(address), frame.frame_pointer());
    CallerFrame { address, stack_pointer, frame_pointer, is_interrupted: false }
}
