//! How much a target ran, and was held up, in each of some equal parts of the chosen time.

use std::time::Duration;

use stallscope_recording::{Pass, Rate, TimeRange};
use stallscope_types::Timestamp;

use crate::running::for_each_running;
use crate::waits::Waits;
use crate::{Profile, off_cpu};

const MOST_BINS: u32 = 60;
const FEWEST_BINS: u32 = 10;
/// In a shorter bin, one sample more or less would look like a change.
const PERIODS_IN_BIN: f64 = 5.0;

/// One part of the time. Several runs are laid over each other, and averaged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bin {
    /// How many CPUs were in use on average. If no event measures that, it is the samples in a second.
    pub running: f64,
    /// How many threads were held up in their work on average.
    pub stalled: f64,
    /// Whether anything was recorded of it.
    pub is_recorded: bool,
}

/// The small timeline of the summary.
#[derive(Clone, Debug)]
pub struct Chart {
    /// When the first bin begins, after the start of the recording.
    pub start: Duration,
    /// The length of each.
    pub step: Duration,
    /// The bins.
    pub bins: Vec<Bin>,
    /// Whether [`Bin::running`] is in CPUs.
    pub has_cpu_time: bool,
}

impl Chart {
    /// The index of the bin that holds a moment which is `at` after the start of the recording.
    pub fn bin_at(&self, at: Duration) -> usize {
        (at.saturating_sub(self.start).div_duration_f64(self.step) as usize).min(self.bins.len() - 1)
    }

    fn range(&self, pass: &Pass, bin: usize) -> TimeRange {
        let from = pass.start.plus(self.start.saturating_add(self.step.saturating_mul(bin as u32)));
        TimeRange { from, to: from.plus(self.step) }
    }

    fn add_stalls(&mut self, passes: &[&Pass], waits: &Waits<'_>) {
        for (_, own) in waits.episodes.threads() {
            let stalls = own.iter().filter(|index| waits.kinds[**index].is_stall());
            let mut covered = Timestamp::default();
            for episode in stalls.map(|index| &waits.episodes.all[*index]).filter(|it| it.selected > 0) {
                // A short wait stands for those since the thread's last one that was sampled.
                let from = episode.end.minus(Duration::from_nanos(episode.weight)).max(covered);
                let time = TimeRange { from, to: episode.end };
                self.spread(passes[episode.pass as usize], time, |bin| &mut bin.stalled);
                covered = episode.end;
            }
        }
    }

    /// Adds to a `figure` of each bin the seconds of `time` that lie in it.
    fn spread(&mut self, pass: &Pass, time: TimeRange, figure: fn(&mut Bin) -> &mut f64) {
        for index in self.bin_at(time.from.since(pass.start))..=self.bin_at(time.to.since(pass.start)) {
            let overlap = time.intersection(self.range(pass, index));
            *figure(&mut self.bins[index]) += overlap.map_or(0.0, |it| it.length().as_secs_f64());
        }
    }
}

/// `None` if there are no samples or they have no times.
pub(crate) fn chart(profile: &Profile<'_>, waits: Option<&Waits<'_>>) -> Option<Chart> {
    let (passes, selection) = (Vec::from_iter(profile.passes()), &profile.selection);
    let length = passes.iter().map(|pass| selection.range_in(pass).length()).max()?;
    let count = match profile.event.rate {
        Rate::Frequency(hertz) => (length.as_secs_f64() * hertz as f64 / PERIODS_IN_BIN) as u32,
        Rate::Period(_) => MOST_BINS,
    };
    let count = count.clamp(FEWEST_BINS, MOST_BINS);
    let step = Some(length / count).filter(|step| !step.is_zero() && profile.total.samples > 0)?;
    let has_cpu_time = off_cpu::clock(profile.recording).is_some()
        && (profile.cpu_time(profile.total).is_some() || off_cpu::has_waits(&profile.event));
    let mut chart = Chart {
        start: profile.filter.time().start,
        step,
        bins: vec![Bin::default(); count as usize],
        has_cpu_time,
    };
    if has_cpu_time {
        for_each_running(profile, |pass, sample, time| {
            if selection.admits(passes[pass], sample) {
                // A sample stands for the time before it. If all of that went to the sample's own bin, a
                // busy thread would show as more than one CPU wherever a bin has one sample extra.
                let time = TimeRange { from: sample.time.minus(time), to: sample.time };
                chart.spread(passes[pass], time, |bin| &mut bin.running);
            }
        });
    } else {
        for sample in crate::timeline::samples(profile) {
            let index = chart.bin_at(sample.at);
            chart.bins[index].running += 1.0;
        }
    }
    waits.into_iter().for_each(|waits| chart.add_stalls(&passes, waits));
    for index in 0..chart.bins.len() {
        let recorded = passes.iter().map(|pass| pass.duration_within(chart.range(pass, index)).as_secs_f64());
        let recorded: f64 = recorded.sum();
        // A sliver that was recorded has too few samples to stand for its bin.
        let (bin, divisor) = (&mut chart.bins[index], recorded.max(step.as_secs_f64() / 2.0));
        *bin = Bin {
            running: bin.running / divisor,
            stalled: bin.stalled / divisor,
            is_recorded: recorded > 0.0,
        };
    }
    Some(chart)
}
