//! The frames that runtimes give.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use stallscope_types::{Language, MissReason};

/// A function as its source has it, or a stub of a runtime's own.
#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    /// What it is written in.
    pub language: Language,
    /// Its source file, or for a stub the runtime's name in brackets.
    pub file: String,
    /// Its qualified name.
    pub name: String,
    /// Its parameters, in a language that has overloads.
    pub parameters: String,
    /// The line that it starts on; zero if unknown.
    pub first_line: u32,
    /// A hash of all those, which is the same in every process.
    pub id: u64,
}

/// One frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A function and a line in it, which is zero if unknown.
    At(Rc<Function>, u32),
    /// One or more frames that are not known.
    Gap(Language, MissReason),
}

impl Function {
    pub(crate) fn new(
        language: Language,
        [file, name, parameters]: [String; 3],
        first_line: u32,
    ) -> Rc<Self> {
        let mut hasher = DefaultHasher::new();
        (language, &file, &name, &parameters, first_line).hash(&mut hasher);
        Rc::new(Self { language, file, name, parameters, first_line, id: hasher.finish() })
    }

    /// One that has no source.
    pub(crate) fn stub(language: Language, name: &str) -> Rc<Self> {
        Self::new(language, [language.stub_module(), name, ""].map(str::to_owned), 0)
    }
}
