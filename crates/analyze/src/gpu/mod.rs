//! What each frame cost, and how busy the GPUs were.

mod devices;
mod frames;
pub mod live;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{GlContext, Pass, PassKind};
use stallscope_types::{Pid, Timestamp};

pub use devices::{Device, MetricSeries, devices};
pub use frames::{Absence, Frame};

use crate::{Distribution, FunctionId, Profile};
use frames::{Joined, are_stamped_late, times_one_tile};

const WORST_FRAMES: usize = 10;

/// The spread of the times of some frames.
#[derive(Clone, Debug)]
pub struct Times {
    /// From swap to swap.
    pub frame: Distribution,
    /// On the CPU.
    pub cpu: Option<Distribution>,
    /// Within the swap.
    pub swap: Option<Distribution>,
    /// The GPU's span, if any is known.
    pub gpu: Option<Distribution>,
    /// The frames of one context in a second.
    pub rate: f64,
}

impl Times {
    fn of<'f>(frames: impl Iterator<Item = &'f Frame> + Clone) -> Option<Self> {
        let spread =
            |time: fn(&Frame) -> Option<u64>| Distribution::of(frames.clone().filter_map(time).collect());
        Some(Self {
            frame: spread(|frame| Some(frame.timing.length))?,
            cpu: spread(|frame| Some(frame.timing.cpu)),
            swap: spread(|frame| Some(frame.timing.in_swap)),
            gpu: spread(|frame| Some(frame.value(0).ok()? as u64)),
            rate: frames.clone().count() as f64
                / frames.clone().map(|frame| frame.length().as_secs_f64()).sum::<f64>().max(1e-9),
        })
    }
}

/// A context with its frames, of which there is at least one.
pub struct Context {
    /// What it is.
    pub about: GlContext,
    /// When its pass began.
    pub origin: Timestamp,
    /// Its frames, in order.
    pub frames: Vec<Frame>,
    /// Their times.
    pub times: Times,
}

/// One counter over all frames.
#[derive(Clone, Debug, Default)]
pub struct Counter {
    /// Its name.
    pub name: String,
    /// The frames for which it has a value.
    pub frames: u64,
    /// The least, the mean and the greatest of those.
    pub range: Option<[f64; 3]>,
    /// How many frames have none, for each reason.
    pub absent: BTreeMap<Absence, u64>,
}

/// One of the longest frames.
pub struct SlowFrame {
    /// The index of its context.
    pub context: usize,
    /// The frame.
    pub frame: Frame,
    /// The samples of its process that were taken during it.
    pub samples: u64,
    /// Their functions, commonest first.
    pub functions: Vec<(FunctionId, u64)>,
}

/// The GPU view.
pub struct Gpu {
    /// The contexts that have frames.
    pub contexts: Vec<Context>,
    /// The times of all frames, or why there are none.
    pub times: Result<Times, &'static str>,
    /// The counters, the GPU's span first.
    pub counters: Vec<Counter>,
    /// The frames that lack a counter because the GPU was too far behind, and the `lost` ones.
    pub dropped: u64,
    /// Those that did not reach the recorder at all.
    pub lost: u64,
    /// Those for which a result had not arrived when their context or the recording ended.
    pub pending: u64,
    /// The longest frames, longest first.
    pub worst: Vec<SlowFrame>,
    /// The machine's GPUs.
    pub devices: Vec<Device>,
}

impl Gpu {
    /// How many frames there are.
    pub fn frame_count(&self) -> u64 {
        self.contexts.iter().map(|context| context.frames.len() as u64).sum()
    }

    /// When a slow frame began, from the start of the recording.
    pub fn start_of(&self, slow: &SlowFrame) -> Duration {
        slow.frame.timing.start.since(self.contexts[slow.context].origin)
    }

    /// Reasons to doubt the figures.
    pub fn warnings(&self) -> Vec<String> {
        let (behind, lost) = (self.dropped - self.lost, self.lost);
        let warnings = [
            (
                behind > 0,
                format!(
                    "{behind} frames were dropped: they have their times but not all counters, because the results of 8 earlier frames had not arrived. The GPU is that far behind, or its driver does not answer for one of the counters."
                ),
            ),
            (
                lost > 0,
                format!(
                    "{lost} frames did not reach the recorder. It was held up, or over 256 contexts were drawing."
                ),
            ),
            (
                self.contexts
                    .iter()
                    .any(|context| are_stamped_late(&context.about.renderer, &context.frames)),
                "llvmpipe's timestamps leave out most of its work, so its GPU spans are too short."
                    .to_owned(),
            ),
            (
                self.contexts.iter().any(|context| times_one_tile(&context.about.renderer)),
                "This GPU draws in tiles, and its timestamps may cover only the last, so its GPU spans may be too short."
                    .to_owned(),
            ),
        ];
        warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}

/// Whether the recording has a GL frame or a reading of a GPU.
pub fn has_data(profile: &Profile<'_>) -> bool {
    let mut intervals =
        profile.recording.passes_of(PassKind::GPU).flat_map(Pass::stream::<stallscope_recording::Gpu>);
    intervals.any(|interval| !interval.frames.is_empty() || !interval.devices.is_empty())
}

/// The view, or why the recording cannot give it.
pub fn gpu(profile: &Profile<'_>) -> Result<Gpu, String> {
    let (recording, selection) = (profile.recording, &profile.selection);
    let passes: Vec<&Pass> =
        recording.passes_of(PassKind::GPU).filter(|pass| pass.has::<stallscope_recording::Gpu>()).collect();
    let first = passes
        .first()
        .ok_or("The recording has no GPU data. Record with `stallscope record --gpu -- COMMAND`.")?;
    let chosen: FxHashSet<_> = recording
        .threads
        .iter()
        .filter(|(id, _)| selection.has_thread(*id))
        .map(|(_, thread)| thread.tid)
        .collect();
    let (mut contexts, mut readings, mut lost, mut seen, mut has_frames) =
        (Vec::new(), Vec::new(), 0u64, None, false);
    for pass in &passes {
        let mut joined = Joined::default();
        for interval in pass.stream::<stallscope_recording::Gpu>() {
            joined.add(&interval);
            (lost, seen) = (lost.saturating_add(interval.lost), seen.max(interval.contexts_seen));
            has_frames |= !interval.frames.is_empty();
            readings.extend(interval.devices.into_iter().filter(|used| selection.covers(pass, used.to)));
        }
        contexts.extend(joined.0.into_values().filter_map(|(about, frames)| {
            let mut frames = Vec::from(frames);
            frames.retain(|Frame { timing, .. }| {
                selection.covers(pass, timing.start)
                    && (!selection.chooses_threads || chosen.contains(&timing.tid))
            });
            Some(Context { about, origin: pass.start, times: Times::of(frames.iter())?, frames })
        }));
    }
    let frames = || contexts.iter().flat_map(|context| &context.frames);
    let times = Times::of(frames()).ok_or(match seen {
        _ if has_frames => "No GL frame lies in the chosen threads and time.",
        None => "There are no GL frames, because those need a program that stallscope starts: `stallscope record --gpu -- COMMAND`.",
        Some(0) => "There are no GL frames: no OpenGL context was seen. Vulkan is not, nor are programs that are static, 32-bit or run as another user.",
        Some(_) => "There are no GL frames: the program used OpenGL, but ended no two frames. If it never swaps buffers, record with `--frame-end finish` or `--frame-end flush`.",
    });
    let devices = devices(&readings, Some(first.start), &profile.recording.reuses);
    if let (Err(reason), []) = (&times, &devices[..]) {
        return Err(format!("{reason} No GPU reported its use either; see `stallscope doctor`."));
    }
    Ok(Gpu {
        times,
        counters: counters(&contexts),
        dropped: lost.saturating_add(frames().filter(|frame| frame.timing.dropped != 0).count() as u64),
        lost,
        pending: frames().filter(|frame| frame.is_pending()).count() as u64,
        worst: worst(profile, &contexts),
        devices,
        contexts,
    })
}

fn counters(contexts: &[Context]) -> Vec<Counter> {
    let mut all: Vec<Counter> = Vec::new();
    for (context, (index, name)) in contexts
        .iter()
        .flat_map(|context| context.about.counters.iter().enumerate().map(move |counter| (context, counter)))
    {
        let place = all.iter().position(|known| known.name == *name).unwrap_or(all.len());
        all.resize(all.len().max(place + 1), Counter { name: name.clone(), ..Counter::default() });
        let counter = &mut all[place];
        for frame in &context.frames {
            match frame.value(index) {
                Ok(value) => {
                    counter.frames += 1;
                    let [least, mean, most] = counter.range.unwrap_or([value; 3]);
                    counter.range = Some([
                        least.min(value),
                        mean + (value - mean) / counter.frames as f64,
                        most.max(value),
                    ]);
                }
                Err(absence) => *counter.absent.entry(absence).or_default() += 1,
            }
        }
    }
    all
}

fn worst(profile: &Profile<'_>, contexts: &[Context]) -> Vec<SlowFrame> {
    let mut all: Vec<(usize, &Frame)> = contexts
        .iter()
        .enumerate()
        .flat_map(|(index, context)| context.frames.iter().map(move |frame| (index, frame)))
        .collect();
    all.sort_by_key(|(_, frame)| Reverse(frame.timing.length));
    all.truncate(WORST_FRAMES);
    let (recording, mut counts) =
        (profile.recording, vec![FxHashMap::<FunctionId, u64>::default(); all.len()]);
    let is_during = |&(context, frame): &(usize, &Frame), pid: Pid, time: Timestamp| {
        contexts[context].about.pid == pid
            && time >= frame.timing.start
            && time.since(frame.timing.start) < frame.length()
    };
    profile.for_each_sample(|sample| {
        for (_, counts) in all
            .iter()
            .zip(&mut counts)
            .filter(|(frame, _)| is_during(frame, recording.threads[sample.thread].pid, sample.time))
        {
            if recording.events[sample.event].name == profile.event.name {
                *counts
                    .entry(profile.functions.holding(recording.stacks[sample.stack].frame))
                    .or_default() += 1;
            }
        }
    });
    let slow = |((context, frame), counts): ((usize, &Frame), FxHashMap<_, _>)| {
        let mut functions: Vec<(FunctionId, u64)> = counts.into_iter().collect();
        functions.sort_by_key(|(function, samples)| (Reverse(*samples), *function));
        SlowFrame {
            context,
            frame: frame.clone(),
            samples: functions.iter().map(|(_, samples)| samples).sum(),
            functions,
        }
    };
    all.into_iter().zip(counts).map(slow).collect()
}
