//! The parts of a wait.

use stallscope_recording::Waker;
use stallscope_types::Timestamp;

/// A part of a wait, and who answers for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn<'e> {
    pub(super) holder: &'e Waker,
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
}

impl Turn<'_> {
    pub(super) fn length(&self) -> u64 {
        self.to.0.saturating_sub(self.from.0)
    }
}
