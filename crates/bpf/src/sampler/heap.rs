//! What a capture takes from outside the stack. These are the entries of `heap.h`.

use bytemuck::{Pod, Zeroable, bytes_of};
use stallscope_types::Address;

use super::layout::split;

const THREAD: u32 = 0;
const FRAME: u32 = 1;
const EVALUATOR: u32 = 2;
const DESCRIPTION: u32 = 3;
const MEMORY: u32 = 4;
const BROKEN: u32 = 5;
const TOO_DEEP: u32 = 6;
const GIL_IS_LOCKED: u32 = 1;
const GIL_IS_OURS: u32 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    value: u64,
    kind: u32,
    number: u32,
}

/// One of the things that were found. Frames come innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapEntry<'a> {
    /// The thread has frames, which follow.
    Thread {
        /// The address of its interpreter's lock.
        gil: Address,
        /// Whether any thread holds that.
        is_locked: bool,
        /// Whether this one was the last to take it.
        is_ours: bool,
    },
    /// A frame.
    Frame {
        /// The identity of its code.
        code: u64,
        /// Where it is in that.
        position: i32,
    },
    /// The frames since the last such entry are run by the native frame that has this address among its variables.
    Evaluator(Address),
    /// A copy of some memory.
    Memory(Address, &'a [u8]),
    /// The copies since the last such entry are of a frame and then of its code, which has this identity.
    Description(u64),
    /// The next frame could not be read, or was none.
    Broken,
    /// There are more frames than are read.
    TooDeep,
}

impl<'a> HeapEntry<'a> {
    /// The entries in `bytes`.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (Header { value, kind, number }, rest) = split(bytes)?;
            let length = if kind == MEMORY { number as usize } else { 0 };
            bytes = rest.get(length.next_multiple_of(8)..)?;
            Some(match kind {
                THREAD => Self::Thread {
                    gil: Address(value),
                    is_locked: number & GIL_IS_LOCKED != 0,
                    is_ours: number & GIL_IS_OURS != 0,
                },
                FRAME => Self::Frame { code: value, position: number.cast_signed() },
                EVALUATOR => Self::Evaluator(Address(value)),
                MEMORY => Self::Memory(Address(value), &rest[..length]),
                DESCRIPTION => Self::Description(value),
                TOO_DEEP => Self::TooDeep,
                _ => Self::Broken,
            })
        })
    }

    /// Appends it to `out` as the program would.
    pub fn write(self, out: &mut Vec<u8>) {
        let (kind, value, number) = match self {
            Self::Thread { gil, is_locked, is_ours } => {
                (THREAD, gil.0, u32::from(is_locked) * GIL_IS_LOCKED + u32::from(is_ours) * GIL_IS_OURS)
            }
            Self::Frame { code, position } => (FRAME, code, position.cast_unsigned()),
            Self::Evaluator(address) => (EVALUATOR, address.0, 0),
            Self::Memory(address, bytes) => (MEMORY, address.0, bytes.len() as u32),
            Self::Description(code) => (DESCRIPTION, code, 0),
            Self::Broken => (BROKEN, 0, 0),
            Self::TooDeep => (TOO_DEEP, 0, 0),
        };
        out.extend(bytes_of(&Header { value, kind, number }));
        if let Self::Memory(_, bytes) = self {
            out.extend(bytes);
            out.resize(out.len().next_multiple_of(8), 0);
        }
    }
}
