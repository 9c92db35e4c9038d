//! The Firefox Profiler's processed format: samples, and markers for calls, waits and frames.

use std::io::{self, Write};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameHandle, FrameInfo,
    MarkerFieldFlags, MarkerFieldFormat, MarkerLocations, MarkerTiming, ProcessHandle, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle,
};
use rustc_hash::FxHashMap;
use stallscope_analyze::size::depths;
use stallscope_analyze::timeline::{self, Track};
use stallscope_analyze::{Amount, Label, Profile, gpu};
use stallscope_recording::{Caller, Id, ProcessKey, Rate, StackId, ThreadId, ThreadKey};
use stallscope_types::{Language, Timestamp};

use crate::limits;
use crate::text::{number, quantity};

/// The format is one JSON document, which its writer and the browser each hold whole.
const MAX_SAMPLES: u64 = 500_000;
/// Each thread has its own tables of strings, frames and stacks.
const MAX_THREADS: u64 = 250_000;
/// The handle of one caller in this many is kept, so that a new stack is walked only about as far as it is new.
const KEPT_CALLERS: usize = 64;

struct Marker {
    name: StringHandle,
    category: CategoryHandle,
    details: StringHandle,
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "stallscope";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.details}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.details}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "details",
        label: "Details",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut fx::Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.details
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

struct Builder<'p, 'a> {
    profile: &'p Profile<'a>,
    out: fx::Profile,
    /// By [`Language`].
    categories: [CategoryHandle; 4],
    processes: FxHashMap<ProcessKey, ProcessHandle>,
    threads: FxHashMap<ThreadKey, ThreadHandle>,
    named: FxHashMap<ThreadId, ThreadHandle>,
    frames: FxHashMap<(ThreadId, Label), FrameHandle>,
    /// By whether the stack hangs from a label that says why it is cut.
    stacks: FxHashMap<(ThreadId, StackId, bool), Option<StackHandle>>,
}

impl Builder<'_, '_> {
    fn thread(&mut self, id: ThreadId) -> ThreadHandle {
        if let Some(handle) = self.named.get(&id) {
            return *handle;
        }
        let (thread, zero) =
            (&self.profile.recording.threads[id], fx::Timestamp::from_nanos_since_reference(0));
        let process = *self
            .processes
            .entry(thread.key().process)
            .or_insert_with(|| self.out.add_process(&thread.process_name, thread.pid.0, zero));
        let is_main = thread.tid == thread.pid.main_thread();
        let handle = *self
            .threads
            .entry(thread.key())
            .or_insert_with(|| self.out.add_thread(process, thread.tid.0, zero, is_main));
        self.out.set_thread_name(handle, &thread.name);
        self.out.set_process_name(process, &thread.process_name);
        self.named.insert(id, handle);
        handle
    }

    fn frame(&mut self, id: ThreadId, thread: ThreadHandle, label: Label) -> FrameHandle {
        *self.frames.entry((id, label)).or_insert_with(|| {
            let functions = &self.profile.functions;
            let language = if let Label::Function(level) = label {
                functions[level.function].language
            } else {
                Language::Native
            };
            let frame = fx::Frame::Label(self.out.intern_string(&label.name(functions)));
            let category_pair = self.categories[language as usize].into();
            self.out.intern_frame(thread, FrameInfo { frame, category_pair, flags: FrameFlags::empty() })
        })
    }

    fn extend(
        &mut self,
        id: ThreadId,
        thread: ThreadHandle,
        caller: Option<StackHandle>,
        label: Label,
    ) -> Option<StackHandle> {
        let frame = self.frame(id, thread, label);
        Some(self.out.intern_stack(thread, caller, frame))
    }

    fn stack(&mut self, id: ThreadId, thread: ThreadHandle, leaf: StackId) -> Option<StackHandle> {
        let (profile, cut) = (self.profile, self.profile.cut_label(leaf));
        let (mut unseen, mut next) = (Vec::new(), Caller::Stack(leaf));
        let mut handle = loop {
            let Caller::Stack(stack) = next else {
                break cut.and_then(|cut| self.extend(id, thread, None, cut));
            };
            if let Some(handle) = self.stacks.get(&(id, stack, cut.is_some())) {
                break *handle;
            }
            unseen.push(stack);
            next = profile.recording.stacks[stack].caller;
        };
        for (distance, stack) in unseen.into_iter().enumerate().rev() {
            for level in profile.functions.levels(profile.recording.stacks[stack].frame).iter().rev() {
                handle = self.extend(id, thread, handle, Label::Function(*level));
            }
            if distance % KEPT_CALLERS == 0 {
                self.stacks.insert((id, stack, cut.is_some()), handle);
            }
        }
        handle
    }
}

fn check_size(profile: &Profile<'_>) -> io::Result<()> {
    let (threads, depths) = (profile.threads.len() as u64, depths(profile));
    limits::check(threads, "threads", MAX_THREADS, "use `--format perfetto` or `report --html`")?;
    let deepest = profile.stacks.iter().map(|(stack, _)| depths[*stack]).max().unwrap_or(0);
    if threads * u64::from(deepest) <= limits::MAX_HELD_FRAMES {
        return Ok(());
    }
    // Threads share no frames, so each adds at least those of its deepest stack.
    let mut of_thread = profile.recording.threads.map(|_| 0);
    timeline::samples(profile)
        .for_each(|sample| of_thread[sample.thread] = depths[sample.stack].max(of_thread[sample.thread]));
    limits::check_held(profile.threads.iter().map(|(id, _)| of_thread[*id]).collect(), limits::USE_A_TREE)
}

/// How many samples each exported one stands for.
fn thinning(profile: &Profile<'_>) -> u64 {
    // Waits differ in length, so none can stand for another.
    if timeline::has_waits(profile) { 1 } else { profile.total.samples.div_ceil(MAX_SAMPLES).max(1) }
}

/// What [`write()`] leaves out.
pub fn warning(profile: &Profile<'_>) -> Option<String> {
    let step = Some(thinning(profile)).filter(|step| *step > 1)?;
    Some(format!(
        "This format is limited to {} samples, so one in {step} is kept and counts {step} times. \
         --from, --to and --thread choose a part that keeps them all.",
        number(MAX_SAMPLES)
    ))
}

/// Writes the profile as JSON.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    check_size(profile)?;
    let first = profile.recording.cpu_passes().min_by_key(|pass| pass.start);
    let (origin, setup) = (
        first.map(|pass| pass.start).unwrap_or_default(),
        first.map(|pass| pass.setup.clone()).unwrap_or_default(),
    );
    let at =
        |time: Timestamp| fx::Timestamp::from_nanos_since_reference(time.since(origin).as_nanos() as u64);
    let period = match profile.event.rate {
        Rate::Frequency(hertz) => 1_000_000_000 / hertz.clamp(1, 1_000_000_000),
        Rate::Period(_) => 1_000_000,
    };
    let started =
        ReferenceTimestamp::from_millis_since_unix_epoch(setup.start_unix_ns.unwrap_or(0) as f64 / 1e6);
    let mut built = fx::Profile::new(&setup.target, started, SamplingInterval::from_nanos(period));
    built.set_symbolicated(true);
    let [user, kernel, frames, calls, waits, python, java] = [
        ("User", CategoryColor::Yellow),
        ("Kernel", CategoryColor::Orange),
        ("Frames", CategoryColor::Green),
        ("Traced calls", CategoryColor::Blue),
        ("Off CPU", CategoryColor::Gray),
        ("Python", CategoryColor::LightGreen),
        ("Java", CategoryColor::Purple),
    ]
    .map(|(name, color)| built.add_category(name, color));
    let mut builder = Builder {
        profile,
        out: built,
        categories: [user, kernel, python, java],
        processes: FxHashMap::default(),
        threads: FxHashMap::default(),
        named: FxHashMap::default(),
        frames: FxHashMap::default(),
        stacks: FxHashMap::default(),
    };
    let (step, mut seen) = (thinning(profile), profile.recording.threads.map(|_| 0u64));
    for sample in timeline::samples(profile) {
        // Threads that run side by side take turns, so each is counted on its own, and from another start.
        seen[sample.thread] += 1;
        if !(seen[sample.thread] + sample.thread.index() as u64).is_multiple_of(step) {
            continue;
        }
        let thread = builder.thread(sample.thread);
        let (stack, cpu) = (
            builder.stack(sample.thread, thread, sample.stack),
            profile.cpu_time(Amount { samples: step, weight: sample.weight.saturating_mul(step) }),
        );
        let samples = if timeline::has_waits(profile) {
            (sample.weight / period).clamp(1, i32::MAX as u64) as i32
        } else {
            step.saturating_mul(sample.stands_for.into()).min(i32::MAX as u64) as i32
        };
        builder.out.add_sample(
            thread,
            at(sample.time),
            stack,
            CpuDelta::from_nanos(cpu.unwrap_or_default().as_nanos() as u64),
            samples,
        );
    }
    for span in timeline::spans(profile, gpu::gpu(profile).ok().as_ref()) {
        let (thread, values) = (
            builder.thread(span.thread),
            span.values.iter().map(|(name, value)| format!(", {name} {}", quantity(*value))),
        );
        let category = match span.track {
            Track::Frames(..) | Track::Submits(..) | Track::Passes(..) | Track::Compilations => frames,
            Track::Calls(..) => calls,
            Track::Waits => waits,
        };
        let (name, details) = (
            builder.out.intern_string(&span.track.title()),
            builder.out.intern_string(&(span.name + &values.collect::<String>())),
        );
        let timing = span.end.map_or(MarkerTiming::Instant(at(span.start)), |end| {
            MarkerTiming::Interval(at(span.start), at(end))
        });
        let marker = builder.out.add_marker(thread, timing, Marker { name, category, details });
        if let Some(stack) = span.stack.map(|stack| builder.stack(span.thread, thread, stack)) {
            builder.out.set_marker_stack(thread, marker, stack);
        }
    }
    Ok(serde_json::to_writer(out, &builder.out)?)
}
