//! Joining frames with the readings that arrive after them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stallscope_recording::{GlContext, GlFrame, Gpu};

/// Why a frame has no value for a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// The program used the same query itself.
    Yielded,
    /// Too many earlier results were still pending.
    Dropped,
    /// It was asked for, and no result arrived.
    Pending,
    /// It was another counter's turn, or the driver cannot count it.
    NotCounted,
}

impl Absence {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        ["used-by-program", "dropped", "pending", "not-counted"][self as usize]
    }
}

/// A frame with its readings.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The CPU's side.
    pub timing: GlFrame,
    values: Vec<(u8, f64)>,
}

impl Frame {
    /// The value of the counter with this index in its context.
    pub fn value(&self, counter: usize) -> Result<f64, Absence> {
        let GlFrame { yielded, dropped, asked, .. } = self.timing;
        let masks = [(yielded, Absence::Yielded), (dropped, Absence::Dropped), (asked, Absence::Pending)];
        let absence = masks.into_iter().find(|(mask, _)| mask.unbounded_shr(counter as u32) & 1 == 1);
        let found = self.values.iter().find(|(index, _)| usize::from(*index) == counter);
        found.map(|(_, value)| *value).ok_or(absence.map_or(Absence::NotCounted, |(_, absence)| absence))
    }

    /// From the GPU's start on the frame to its end, pauses included.
    pub fn span(&self) -> Option<Duration> {
        self.value(0).ok().map(|nanoseconds| Duration::from_nanos(nanoseconds as u64))
    }

    /// From swap to swap.
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.timing.length)
    }

    pub(super) fn is_pending(&self) -> bool {
        self.values.len() < self.timing.asked.count_ones() as usize
    }
}

/// Whether `renderer` is an Adreno, which freedreno calls `FD630` and the like.
pub(super) fn times_one_tile(renderer: &str) -> bool {
    renderer.contains("Adreno")
        || renderer.strip_prefix("FD").is_some_and(|model| model.parse::<u16>().is_ok())
}

/// Whether the spans began at llvmpipe's own timestamps, as they do through zink and in older recordings.
/// Laid end to end, many are then over before the program has issued half of their commands.
pub(super) fn are_stamped_late(renderer: &str, frames: &[Frame]) -> bool {
    if !renderer.contains("llvmpipe") {
        return false;
    }
    let (mut behind, mut early, mut known) = (Duration::ZERO, 0, 0);
    for (frame, span) in frames.iter().map_while(|frame| Some((frame, frame.span()?))) {
        let issuing = frame.length().saturating_sub(Duration::from_nanos(frame.timing.in_swap));
        let drawn = behind.saturating_add(span);
        (early, known) = (early + usize::from(drawn < issuing / 2), known + 1);
        behind = drawn.saturating_sub(frame.length());
    }
    10 * early > known
}

/// The frames of each context of one pass, in order.
#[derive(Default)]
pub(super) struct Joined(pub(super) BTreeMap<u32, (GlContext, VecDeque<Frame>)>);

impl Joined {
    pub(super) fn add(&mut self, interval: &Gpu) {
        self.0
            .extend(interval.contexts.iter().map(|context| (context.id, (context.clone(), VecDeque::new()))));
        for timing in &interval.frames {
            if let Some((_, frames)) = self.0.get_mut(&timing.context) {
                frames.push_back(Frame { timing: *timing, values: Vec::new() });
            }
        }
        for reading in &interval.readings {
            if let Some((_, frames)) = self.0.get_mut(&reading.context)
                && let Ok(index) = frames.binary_search_by_key(&reading.frame, |frame| frame.timing.number)
            {
                frames[index].values.push((reading.counter, reading.value));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_llvmpipes_short_spans_are_doubted() {
        let timing = GlFrame { length: 2_300_000, in_swap: 1_200_000, ..GlFrame::default() };
        let is_doubted = |renderer: &str, spans: [f64; 3]| {
            are_stamped_late(renderer, &spans.map(|span| Frame { timing, values: vec![(0, span)] }))
        };
        assert!(is_doubted("llvmpipe (LLVM 15)", [1e3; 3]));
        assert!(!is_doubted("NVIDIA H100", [1e3; 3]));
        assert!(!is_doubted("llvmpipe (LLVM 15)", [2e6; 3]));
        assert!(!is_doubted("llvmpipe (LLVM 15)", [8e6, 1e3, 1e3]), "they waited for the first");
    }
}
