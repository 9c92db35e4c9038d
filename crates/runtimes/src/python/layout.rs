//! Where each version keeps what. All is from CPython's own headers, and holds for x86-64 and aarch64 alike.
//!
//! From 3.13 on, `_PyRuntime` begins with a table of offsets. The order of that table changes with each minor version.

use stallscope_bpf::sampler::PythonLayout;
use stallscope_types::ElfAddress;

use crate::memory::Fields;

/// As much of that table as is needed.
pub(super) const DEBUG_OFFSETS_BYTES: usize = 1024;
/// The BPF program reads no more of any structure.
const LARGEST_READ: u16 = 256;

/// One version's layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) minor: u8,
    pub(super) is_free_threaded: bool,
    /// `native_thread_id`, which came with 3.11.
    pub(super) thread_number: Option<u16>,
    pub(super) fields: PythonLayout,
}

/// The index of each field that is needed in the table of offsets, by its structure.
struct Indices {
    /// `next`, `threads_head`, `ceval_gil`, `gil_runtime_state`, and that one's `locked` and `holder`.
    interpreter: [u64; 6],
    /// `next`, `interp`, `current_frame`, `thread_id` and `native_thread_id`.
    thread: [u64; 5],
    base_frame: Option<u64>,
    /// The table lacks `py_recursion_remaining`, so this is its offset.
    depth: u16,
    /// `previous`, `executable`, `instr_ptr` and `owner`.
    frame: [u64; 4],
    /// `filename`, `qualname`, `linetable`, `firstlineno` and `co_code_adaptive`.
    code: [u64; 5],
    /// A frame's `tlbc_index`, and a code object's `co_tlbc`.
    copies: Option<[u64; 2]>,
    /// `ob_type`; then `ob_size` and `ob_sval` of bytes; then `state`, `length` and `asciiobject_size` of a string.
    objects: [u64; 6],
}

const INTERPRETERS_HEAD: u64 = 5;
const INDICES_13: Indices = Indices {
    interpreter: [8, 9, 14, 15, 17, 18],
    thread: [21, 22, 23, 24, 25],
    depth: 44,
    base_frame: None,
    frame: [29, 30, 31, 33],
    code: [35, 37, 38, 39, 43],
    copies: None,
    objects: [45, 65, 66, 68, 69, 70],
};
const INDICES_14: Indices = Indices {
    interpreter: [8, 9, 15, 16, 18, 19],
    thread: [24, 25, 26, 27, 28],
    depth: 48,
    base_frame: None,
    frame: [32, 33, 34, 36],
    code: [40, 42, 43, 44, 48],
    copies: Some([38, 49]),
    objects: [51, 75, 76, 78, 79, 80],
};
const INDICES_15: Indices = Indices {
    interpreter: [8, 9, 15, 16, 18, 19],
    thread: [24, 25, 26, 30, 31],
    depth: 52,
    base_frame: Some(27),
    frame: [40, 41, 42, 44],
    code: [48, 50, 51, 52, 56],
    copies: Some([46, 57]),
    objects: [59, 87, 88, 90, 91, 92],
};

impl Layout {
    /// That of a version up to 3.12. Its addresses count from `_PyRuntime`.
    pub(super) fn built_in(minor: u8) -> Option<Self> {
        let common = PythonLayout {
            gil_holder: 8,
            gil_locked: 16,
            thread_next: 8,
            thread_interpreter: 16,
            thread_depth: 32,
            object_type: 8,
            object_size: 16,
            bytes_data: 32,
            text_length: 16,
            text_state: 32,
            text_kind_shift: 2,
            text_ascii: 48,
            text_compact: 72,
            ..PythonLayout::default()
        };
        let with_cframes = PythonLayout {
            interpreters: 40,
            thread_frame: 56,
            frame_bytes: 72,
            frame_position: 56,
            code_name: 128,
            code_file: 112,
            code_lines: 136,
            code_bytes: 144,
            ..common
        };
        let (fields, thread_number) = match minor {
            9 | 10 => {
                let fields = PythonLayout {
                    interpreters: 32,
                    gil: 352,
                    grouping: PythonLayout::ONE_EACH,
                    interpreter_threads: 8,
                    thread_id: 176,
                    thread_frame: 24,
                    frame_bytes: 112,
                    frame_previous: 24,
                    frame_code: 32,
                    frame_position: if minor == 9 { 104 } else { 96 },
                    code_bytes: 128,
                    code_name: 112,
                    code_file: 104,
                    code_lines: 120,
                    code_first_line: 40,
                    ..common
                };
                (fields, None)
            }
            11 => {
                let fields = PythonLayout {
                    gil: 360,
                    grouping: PythonLayout::BY_FLAG,
                    interpreter_threads: 16,
                    thread_id: 152,
                    cframe_frame: 8,
                    cframe_previous: 16,
                    frame_previous: 48,
                    frame_code: 32,
                    frame_owner: 68,
                    code_first_line: 72,
                    code_instructions: 184,
                    ..with_cframes
                };
                (fields, Some(160))
            }
            12 => {
                let fields = PythonLayout {
                    grouping: PythonLayout::BY_ENTRY_FRAME,
                    interpreter_threads: 72,
                    interpreter_gil: 384,
                    thread_id: 136,
                    thread_depth: 28,
                    cframe_previous: 8,
                    frame_previous: 8,
                    frame_owner: 70,
                    code_first_line: 68,
                    code_version: 92,
                    code_instructions: 192,
                    text_ascii: 40,
                    text_compact: 56,
                    ..with_cframes
                };
                (fields, Some(144))
            }
            _ => return None,
        };
        Some(Self { minor, is_free_threaded: false, thread_number, fields })
    }

    /// That which a later version states in its table of `offsets`. Its addresses count from `_PyRuntime`.
    pub(super) fn stated(minor: u8, offsets: &Fields) -> Option<Self> {
        let indices =
            [INDICES_13, INDICES_14, INDICES_15].into_iter().nth(usize::from(minor.checked_sub(13)?))?;
        let at = |index: u64| u16::try_from(offsets.word(8 * index)?).ok();
        let near = |index: u64| at(index).filter(|offset| *offset <= LARGEST_READ - 8);
        let is_free_threaded = at(2)? != 0;
        let [next, threads, gil, own_gil, locked, holder] = indices.interpreter.map(at);
        let in_gil = |offset: Option<u16>| offset?.checked_sub(own_gil?).filter(|it| *it < LARGEST_READ / 8);
        let [thread_next, interpreter, frame, thread_id, thread_number] = indices.thread.map(near);
        let [previous, executable, position, owner] = indices.frame.map(near);
        let [file, name, lines, first_line, instructions] = indices.code.map(near);
        let [copy, copies] = indices.copies.map_or([Some(0); 2], |indices| indices.map(near));
        let [object_type, object_size, bytes_data, state, length, ascii] = indices.objects.map(near);
        let fields = PythonLayout {
            interpreters: at(INTERPRETERS_HEAD)?.into(),
            grouping: PythonLayout::BY_ENTRY_FRAME,
            gil_holder: in_gil(holder)?,
            gil_locked: in_gil(locked)?,
            interpreter_next: next?,
            interpreter_threads: threads?,
            interpreter_gil: gil?,
            thread_next: thread_next?,
            thread_interpreter: interpreter?,
            thread_id: thread_id?,
            thread_frame: frame?,
            thread_depth: indices.depth,
            thread_base_frame: indices.base_frame.map_or(Some(0), near)?,
            frame_bytes: (owner? + 1).next_multiple_of(8),
            frame_previous: previous?,
            frame_code: executable?,
            frame_position: position?,
            frame_owner: owner?,
            frame_copy: copy?,
            code_bytes: lines?.max(copies?) + 8,
            code_name: name?,
            code_file: file?,
            code_lines: lines?,
            code_first_line: first_line?,
            // The table lacks it. Five counts lie between the two.
            code_version: first_line? + 24,
            code_instructions: instructions?,
            code_copies: copies?,
            object_type: object_type?,
            object_size: object_size?,
            bytes_data: bytes_data?,
            text_length: length?,
            text_state: state?,
            // Without the GIL, `interned` has a byte to itself.
            text_kind_shift: if is_free_threaded && minor >= 14 { 8 } else { 2 },
            text_ascii: ascii?,
            text_compact: ascii? + 16,
            ..PythonLayout::default()
        };
        Some(Self { minor, is_free_threaded, thread_number, fields })
    }

    /// With the linker's addresses.
    pub(super) fn linked_at(self, runtime: ElfAddress, code_type: Option<ElfAddress>) -> Self {
        let mut linked = self.moved_by(runtime.0);
        linked.fields.code_type = code_type.unwrap_or_default().0;
        linked
    }

    pub(super) fn moved_by(mut self, bias: u64) -> Self {
        let PythonLayout { interpreters, gil, code_type, .. } = &mut self.fields;
        for address in [interpreters, gil, code_type].into_iter().filter(|address| **address != 0) {
            *address = address.wrapping_add(bias);
        }
        self
    }
}
