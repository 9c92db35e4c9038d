//! Entering the frames that runtimes have named into a recording.
//!
//! A source file is a module, and a frame's offset is its function's hash and its line. So the same line is the same
//! frame in every process and every segment.

use stallscope_recording::{Declaration, Definition, FrameId, Location, NamesBuilder};
use stallscope_runtimes::Frame;
use stallscope_types::Language;

const LINE_BITS: u32 = 20;

/// The language and the path of the module of `frame`.
pub(crate) fn module_of(frame: &Frame) -> (Language, &str) {
    match frame {
        Frame::At(function, _) => (function.language, &function.file),
        Frame::Gap(language, _) => (*language, language.stub_module()),
    }
}

/// Its offset, which no frame of another module has either.
pub(crate) fn offset_of(frame: &Frame) -> u64 {
    match frame {
        Frame::At(function, line) => function.id << LINE_BITS | u64::from(*line).min((1 << LINE_BITS) - 1),
        Frame::Gap(language, reason) => (*language as u64) << 8 | *reason as u64,
    }
}

pub(crate) fn state(names: &mut NamesBuilder, id: FrameId, frame: &Frame) {
    let (function, line) = match frame {
        Frame::At(function, line) => (function, *line),
        Frame::Gap(_, reason) => return names.unnamed(id, &(*reason).into(), None),
    };
    let name = names.function(&function.name, &function.parameters);
    names.named(id, name);
    if function.file != function.language.stub_module() {
        let (file, unit) = (names.text(&function.file), names.text(""));
        let linker_name = crc32fast::hash(function.name.as_bytes());
        names.defined(id, Definition { start: function.id, linker_name, unit, folded: Vec::new() });
        names.lines(id, vec![Location { inlined: None, file, line }]);
        names.declared(id, vec![Declaration { file, line: function.first_line, entry: None }]);
    }
}
