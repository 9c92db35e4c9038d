//! One entry of a stack as it is shown.

use std::borrow::Cow;

use stallscope_types::CutReason;

use crate::{Functions, Level};

/// A function in a stack, or the place where the stack is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// A function.
    Function(Level),
    /// Callers that are not known.
    Incomplete(CutReason),
}

impl Label {
    /// What to call it.
    pub fn name(self, functions: &Functions) -> Cow<'_, str> {
        match self {
            Self::Function(level) => functions[level.function].name.as_str().into(),
            Self::Incomplete(reason) => reason.label().into(),
        }
    }
}
