//! The reader's side of `processes.h`.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::layout::split;

fn bytes_of(pages: u64) -> u64 {
    pages.saturating_mul(rustix::param::page_size() as u64)
}

/// An exec.
#[derive(Clone, Copy)]
pub struct ProgramStart<'a> {
    /// The most memory that the process has had before, in bytes.
    pub inherited_peak: u64,
    /// Its arguments, each with its zero byte. There are none unless they were asked for.
    pub arguments: &'a [u8],
    /// Whether it has more.
    pub is_cut: bool,
}

impl<'a> ProgramStart<'a> {
    pub(super) fn parse(details: &'a [u8]) -> Option<Self> {
        let ([peak, length], arguments) = split::<[u64; 2]>(details)?;
        Some(Self { inherited_peak: bytes_of(peak), arguments, is_cut: length > arguments.len() as u64 })
    }
}

/// The end of a thread.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadExit {
    runtime: u64,
    process_peak: u64,
    program_peak: u64,
    status: i32,
    is_last: u32,
}

impl ThreadExit {
    /// Its time on a CPU.
    pub fn runtime(self) -> Duration {
        Duration::from_nanos(self.runtime)
    }

    /// The status that `wait` gives, if its process ends with it.
    pub fn process_status(self) -> Option<i32> {
        (self.is_last != 0).then_some(self.status)
    }

    /// Then also the most memory that its last program had, in bytes, unless an `inherited_peak` hides that.
    pub fn peak(self, inherited_peak: u64) -> Option<u64> {
        let own = Some(bytes_of(self.process_peak)).filter(|peak| *peak > inherited_peak);
        own.or(Some(bytes_of(self.program_peak)).filter(|peak| *peak > 0))
    }
}
