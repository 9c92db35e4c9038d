//! A frame with its values, and what is known about the timestamps of some drivers.

use std::time::Duration;

use stallscope_recording::{Absence, GpuFrame};
use stallscope_types::Timestamp;

/// A frame with its readings.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The CPU's side.
    pub timing: GpuFrame,
    /// When the GPU began its first submit. Only Vulkan tells.
    pub gpu_start: Option<Timestamp>,
    pub(super) values: Vec<(u8, Result<f64, Absence>)>,
}

impl Frame {
    pub(super) fn new(timing: GpuFrame) -> Self {
        Self { timing, gpu_start: None, values: Vec::new() }
    }

    /// The value of the counter with this index in its context.
    pub fn value(&self, counter: usize) -> Result<f64, Absence> {
        let GpuFrame { yielded, dropped, asked, .. } = self.timing;
        let masks = [(yielded, Absence::Yielded), (dropped, Absence::Dropped), (asked, Absence::Pending)];
        let absence = masks.into_iter().find(|(mask, _)| mask.unbounded_shr(counter as u32) & 1 == 1);
        let found = self.values.iter().find(|(index, _)| usize::from(*index) == counter);
        found.map_or(Err(absence.map_or(Absence::NotCounted, |(_, absence)| absence)), |(_, value)| *value)
    }

    /// With GL, from the GPU's start on the frame to its end, pauses included. With Vulkan, while any of its submits ran.
    pub fn span(&self) -> Option<Duration> {
        self.value(0).ok().map(|nanoseconds| Duration::from_nanos(nanoseconds as u64))
    }

    /// From swap to swap.
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.timing.length)
    }

    fn lacks_value(&self, reason: Absence) -> bool {
        self.values.iter().any(|(_, value)| *value == Err(reason))
    }

    pub(super) fn is_pending(&self) -> bool {
        self.values.len() < self.timing.asked.count_ones() as usize || self.lacks_value(Absence::Pending)
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.timing.dropped != 0 || self.lacks_value(Absence::Dropped)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_llvmpipes_short_spans_are_doubted() {
        let timing = GpuFrame { length: 2_300_000, in_swap: 1_200_000, ..GpuFrame::default() };
        let is_doubted = |renderer: &str, spans: [f64; 3]| {
            are_stamped_late(
                renderer,
                &spans.map(|span| Frame { values: vec![(0, Ok(span))], ..Frame::new(timing) }),
            )
        };
        assert!(is_doubted("llvmpipe (LLVM 15)", [1e3; 3]));
        assert!(!is_doubted("NVIDIA H100", [1e3; 3]));
        assert!(!is_doubted("llvmpipe (LLVM 15)", [2e6; 3]));
        assert!(!is_doubted("llvmpipe (LLVM 15)", [8e6, 1e3, 1e3]), "they waited for the first");
    }
}
