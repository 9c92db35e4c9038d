//! Telling the program where CPython keeps its frames in each process.

use aya::maps::{HashMap, MapData};
use bytemuck::{Pod, Zeroable};
use stallscope_types::Pid;

use crate::object::Plain;
use crate::{BpfError, Object};

/// The `struct python` of `python.h`: addresses in one process, and the offsets of fields in the interpreter's structures.
/// Where a version lacks a field, its offset is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PythonLayout {
    /// Where the pointer to the newest interpreter is.
    pub interpreters: u64,
    /// Where the GIL is, unless each interpreter points to its own.
    pub gil: u64,
    /// The type of code objects, or 0 if that is not known.
    pub code_type: u64,
    /// A new one makes the program describe every code object again.
    pub generation: u32,
    /// One of the three constants.
    pub grouping: u16,
    /// `last_holder`.
    pub gil_holder: u16,
    /// `locked`.
    pub gil_locked: u16,
    /// `next`.
    pub interpreter_next: u16,
    /// The head of the list of threads.
    pub interpreter_threads: u16,
    /// `ceval.gil`.
    pub interpreter_gil: u16,
    /// `next`.
    pub thread_next: u16,
    /// `interp`.
    pub thread_interpreter: u16,
    /// `thread_id`, which follows all the other fields that are read.
    pub thread_id: u16,
    /// The innermost frame, or the innermost `cframe`.
    pub thread_frame: u16,
    /// `base_frame`.
    pub thread_base_frame: u16,
    /// `recursion_depth`, or what remains of the limit on that, which the limit follows.
    pub thread_depth: u16,
    /// `current_frame`.
    pub cframe_frame: u16,
    /// `previous`.
    pub cframe_previous: u16,
    /// How much of a frame is read.
    pub frame_bytes: u16,
    /// Its caller.
    pub frame_previous: u16,
    /// Its code object.
    pub frame_code: u16,
    /// Its instruction, or `f_lasti`.
    pub frame_position: u16,
    /// `owner`, or `is_entry`.
    pub frame_owner: u16,
    /// `tlbc_index`.
    pub frame_copy: u16,
    /// How much of a code object is read.
    pub code_bytes: u16,
    /// `co_qualname`, or `co_name`.
    pub code_name: u16,
    /// `co_filename`.
    pub code_file: u16,
    /// `co_linetable`, or `co_lnotab`.
    pub code_lines: u16,
    /// `co_firstlineno`.
    pub code_first_line: u16,
    /// `co_version`.
    pub code_version: u16,
    /// `co_code_adaptive`.
    pub code_instructions: u16,
    /// `co_tlbc`.
    pub code_copies: u16,
    /// `ob_type`.
    pub object_type: u16,
    /// `ob_size`.
    pub object_size: u16,
    /// `ob_sval`.
    pub bytes_data: u16,
    /// A string's `length`.
    pub text_length: u16,
    /// Its `state`.
    pub text_state: u16,
    /// The first bit of `kind` in that, which `compact` and `ascii` follow.
    pub text_kind_shift: u16,
    /// Where its characters start if they are ASCII.
    pub text_ascii: u16,
    /// Where they start otherwise.
    pub text_compact: u16,
    /// Up to a whole word.
    pub padding: [u16; 2],
}

impl PythonLayout {
    /// Each call of the native evaluator runs one frame.
    pub const ONE_EACH: u16 = 0;
    /// It runs those up to one that has `is_entry`.
    pub const BY_FLAG: u16 = 1;
    /// It runs those up to a frame that is one of its local variables.
    pub const BY_ENTRY_FRAME: u16 = 2;
}

/// The processes whose Python frames the program reads.
pub struct Pythons(HashMap<MapData, u32, Plain<PythonLayout>>);

impl Pythons {
    pub(super) fn new(object: &mut Object) -> Result<Self, BpfError> {
        object.take("pythons").map(Self)
    }

    /// Enters a process, or removes it. The samples of one that cannot be entered have a gap in place of those frames.
    pub fn set(&mut self, pid: Pid, layout: Option<PythonLayout>) {
        let _ = match layout {
            Some(layout) => self.0.insert(pid.0, Plain(layout), 0),
            None => self.0.remove(&pid.0),
        };
    }
}
