//! Putting the GPU's timestamps on the clock of the samples.
//!
//! One moment is known on both clocks, the anchor. The driver gives a fresh one where it can. Where it cannot, two facts
//! remain: no work began before it was submitted, and none ends after it was seen to be done. The anchor is moved whenever it
//! contradicts one of them.

use std::ops::RangeInclusive;

use ash::{khr, vk};

/// Clocks drift apart by less than 10 µs in this time.
const CALIBRATION_PERIOD_NS: u64 = 100_000_000;

pub(crate) type Calibrator = (vk::Device, khr::calibrated_timestamps::DeviceFn);

/// The clock of one queue.
pub(crate) struct Timebase {
    /// The nanoseconds in a tick.
    period: f64,
    /// The bits of a timestamp that do not count.
    unused_bits: u32,
    /// In ticks, and in nanoseconds.
    anchor: Option<(u64, u64)>,
    calibrated_at: u64,
    /// When the last submit ended.
    last_end: u64,
}

impl Timebase {
    pub(crate) fn new(period: f32, valid_bits: u32) -> Self {
        Self {
            period: period.into(),
            unused_bits: 64 - valid_bits.clamp(1, 64),
            anchor: None,
            calibrated_at: 0,
            last_end: 0,
        }
    }

    pub(crate) fn calibrate(&mut self, (device, api): &Calibrator, now: u64) {
        if now - self.calibrated_at < CALIBRATION_PERIOD_NS {
            return;
        }
        let domains = [vk::TimeDomainKHR::DEVICE, vk::TimeDomainKHR::CLOCK_MONOTONIC]
            .map(|domain| vk::CalibratedTimestampInfoKHR::default().time_domain(domain));
        let (mut times, mut deviation) = ([0; 2], 0);
        // SAFETY: the device has both domains, and there is room for both times.
        let result = unsafe {
            (api.get_calibrated_timestamps_khr)(
                *device,
                2,
                domains.as_ptr(),
                times.as_mut_ptr(),
                &mut deviation,
            )
        };
        self.anchor = result.result_with_success(times.into()).ok().or(self.anchor);
        self.calibrated_at = now;
    }

    /// The nanoseconds from one timestamp to another. The counter may have wrapped around between them.
    pub(crate) fn between(&self, from: u64, to: u64) -> i64 {
        let ticks = (to.wrapping_sub(from) << self.unused_bits).cast_signed() >> self.unused_bits;
        (ticks as f64 * self.period).round() as i64
    }

    /// When the next submit began, which ran for `length` from the timestamp `ticks`, `within` some time.
    pub(crate) fn place(&mut self, ticks: u64, length: u64, within: RangeInclusive<u64>) -> u64 {
        let guess =
            self.anchor.map_or(0, |(from, time)| time.saturating_add_signed(self.between(from, ticks)));
        let time = guess.min(within.end().saturating_sub(length)).max(*within.start()).max(self.last_end);
        (self.anchor, self.last_end) = (Some((ticks, time)), time + length);
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_counter_wraps_around() {
        let timebase = Timebase::new(52.0, 36);
        assert_eq!([timebase.between((1 << 36) - 1, 9), timebase.between(9, (1 << 36) - 1)], [520, -520]);
    }

    #[test]
    fn without_calibration_the_submit_that_waited_least_sets_the_clock() {
        // The GPU's clock is 7000 ahead, and the submits at 100, 200 and 300 wait for 30, 5 and 20.
        let mut timebase = Timebase::new(1.0, 64);
        let placed = [(7130, 100), (7205, 200), (7320, 300)]
            .map(|(ticks, at)| timebase.place(ticks, 10, at..=at + 90));
        assert_eq!(placed, [100, 200, 315]);
    }
}
