//! A Perfetto trace: samples with their stacks, and tracks for processes, calls, waits, frames and the use of GPUs.

mod messages;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, Write};
use std::time::Duration;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_analyze::gpu::{self, Device};
use stallscope_analyze::processes::{ProcessRow, ProcessTree, processes};
use stallscope_analyze::size::depths;
use stallscope_analyze::timeline::{self, Span, TimedSample};
use stallscope_analyze::{Label, Profile};
use stallscope_recording::{Id, StackId, Thread};
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use crate::json::nanoseconds;
use crate::limits;
use messages::*;

struct Writer<'w, 'a> {
    out: &'w mut dyn Write,
    profile: &'w Profile<'a>,
    last_track: u64,
    /// The track of each thread and, without one, of each process.
    tasks: FxHashMap<(Pid, Option<Tid>), u64>,
    stacks: FxHashSet<StackId>,
    frames: FxHashMap<Label, u64>,
    modules: FxHashMap<&'w str, u64>,
    /// Perfetto wants each CPU's running total, not a sample's own weight.
    totals: FxHashMap<Option<Cpu>, u64>,
}

/// Perfetto knows a task by its number alone, so a later one with the same gets a number that the kernel never gives.
fn numbers(thread: &Thread) -> (Pid, Tid) {
    const PID_LIMIT: u32 = 1 << 22;
    let (key, unique) =
        (thread.key(), |number: u32, generation: u32| number.wrapping_add(generation % 512 * PID_LIMIT));
    (Pid(unique(thread.pid.0, key.process.generation)), Tid(unique(thread.tid.0, key.generation)))
}

impl Writer<'_, '_> {
    /// A trace is a list of packets, so traces of one packet each can follow one another.
    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        self.out.write_all(
            &Trace { packet: vec![TracePacket { trusted_packet_sequence_id: Some(1), ..packet }] }
                .encode_to_vec(),
        )
    }

    fn track(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        self.last_track += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: Some(self.last_track), ..track });
        self.packet(TracePacket { track_descriptor, ..TracePacket::default() }).map(|()| self.last_track)
    }

    fn event(&mut self, time: Timestamp, track: u64, kind: i32, event: TrackEvent) -> io::Result<()> {
        let track_event = Some(TrackEvent { kind: Some(kind), track_uuid: Some(track), ..event });
        self.packet(TracePacket { timestamp: Some(time.0), track_event, ..TracePacket::default() })
    }

    /// Describes a thread and its process, unless that has been done.
    fn task(&mut self, thread: &Thread) -> io::Result<()> {
        let (pid, tid) = numbers(thread);
        let (key, pid) = (pid, Some(pid.0.cast_signed()));
        let process = TrackDescriptor {
            process: Some(ProcessDescriptor { pid, process_name: Some(thread.process_name.clone()) }),
            ..Default::default()
        };
        let own = ThreadDescriptor { pid, tid: Some(tid.0.into()), thread_name: Some(thread.name.clone()) };
        for (tid, track) in
            [(None, process), (Some(tid), TrackDescriptor { thread: Some(own), ..Default::default() })]
        {
            if !self.tasks.contains_key(&(key, tid)) {
                let uuid = self.track(track)?;
                self.tasks.insert((key, tid), uuid);
            }
        }
        Ok(())
    }

    fn intern(&mut self, stack: StackId) -> InternedData {
        let (profile, mut data) = (self.profile, InternedData::default());

        let frame = |label: Label| {
            let next = self.frames.len() as u64 + 1;
            *self.frames.entry(label).or_insert_with(|| {
                let module = if let Label::Function(level) = label {
                    profile.functions[level.function].module.as_str()
                } else {
                    "[unknown]"
                };
                let next_module = self.modules.len() as u64 + 1;
                let mapping = *self.modules.entry(module).or_insert_with(|| {
                    data.mapping_paths
                        .push(InternedString { iid: Some(next_module), text: Some(module.to_owned()) });
                    data.mappings
                        .push(Mapping { iid: Some(next_module), path_string_ids: vec![next_module] });
                    next_module
                });
                data.function_names.push(InternedString {
                    iid: Some(next),
                    text: Some(label.name(&profile.functions).into()),
                });
                data.frames.push(Frame {
                    iid: Some(next),
                    function_name_id: Some(next),
                    mapping_id: Some(mapping),
                    rel_pc: None,
                });
                next
            })
        };
        let mut frame_ids: Vec<u64> = profile.labels(stack).map(frame).collect();
        frame_ids.reverse();
        data.callstacks.push(Callstack { iid: Some(stack.index() as u64 + 1), frame_ids });
        data
    }

    fn sample(&mut self, timed: TimedSample) -> io::Result<()> {
        let (recording, functions) = (self.profile.recording, &self.profile.functions);
        let (thread, total) = (&recording.threads[timed.thread], self.totals.entry(timed.cpu).or_default());
        *total = total.saturating_add(timed.weight);
        let sample = PerfSample {
            cpu: timed.cpu.map(|cpu| cpu.0),
            pid: Some(numbers(thread).0.0),
            tid: Some(numbers(thread).1.0),
            callstack_iid: Some(timed.stack.index() as u64 + 1),
            cpu_mode: Some(if functions[functions.holding(recording.stacks[timed.stack].frame)].is_kernel {
                MODE_KERNEL
            } else {
                MODE_USER
            }),
            timebase_count: Some(*total),
        };
        let interned_data = self.stacks.insert(timed.stack).then(|| self.intern(timed.stack));
        self.packet(TracePacket {
            timestamp: Some(timed.time.0),
            sequence_flags: Some(NEEDS_STATE),
            interned_data,
            perf_sample: Some(sample),
            ..Default::default()
        })
    }

    /// `spans` are those of one track of one thread.
    fn spans(&mut self, spans: &[Span]) -> io::Result<()> {
        let thread = &self.profile.recording.threads[spans[0].thread];
        let (name, parent_uuid) = (
            format!("{}: {} {}", spans[0].track.title(), thread.name, thread.tid),
            self.tasks.get(&(numbers(thread).0, None)).copied(),
        );
        let track = self.track(TrackDescriptor { name: Some(name), parent_uuid, ..Default::default() })?;
        let mut open: Vec<Timestamp> = Vec::new();
        for span in spans {
            while let Some(end) = open.pop_if(|end| *end <= span.start) {
                self.event(end, track, SLICE_END, TrackEvent::default())?;
            }
            let debug_annotations = span
                .values
                .iter()
                .map(|(name, value)| DebugAnnotation { name: Some(name.clone()), double_value: Some(*value) })
                .collect();
            let event =
                TrackEvent { name: Some(span.name.clone()), debug_annotations, ..TrackEvent::default() };
            self.event(span.start, track, if span.end.is_some() { SLICE_BEGIN } else { INSTANT }, event)?;
            open.extend(span.end.map(|end| open.last().map_or(end, |outer| end.min(*outer))));
        }
        open.into_iter().rev().try_for_each(|end| self.event(end, track, SLICE_END, TrackEvent::default()))
    }

    /// A slice for `length` of a process's time from `start`.
    fn process(&mut self, track: u64, row: &ProcessRow, start: Duration, length: Duration) -> io::Result<()> {
        let at = |time: Duration| Timestamp(row.origin.0.saturating_add(nanoseconds(time)));
        let values = [
            ("pid", Some(row.life.pid.0.into())),
            ("parent", Some(row.life.parent.0.into())),
            ("cpu_ns", Some(row.cpu.as_nanos() as f64)),
            ("peak_rss_bytes", row.life.peak_rss.map(|bytes| bytes as f64)),
            ("exit_status", row.exit.map(|exit| exit.code().into())),
        ];
        let known = values.into_iter().filter(|(_, value)| value.is_some());
        let debug_annotations = known
            .map(|(name, double_value)| DebugAnnotation { name: Some(name.to_owned()), double_value })
            .collect();
        self.event(
            at(start),
            track,
            SLICE_BEGIN,
            TrackEvent { name: Some(row.title()), debug_annotations, ..TrackEvent::default() },
        )?;
        self.event(at(start.saturating_add(length)), track, SLICE_END, TrackEvent::default())
    }

    /// A Gantt chart, in which each process takes the first track that is free.
    fn processes(&mut self, tree: &ProcessTree) -> io::Result<()> {
        let parent_uuid =
            Some(self.track(TrackDescriptor { name: Some("Processes".to_owned()), ..Default::default() })?);
        let named =
            |name: &str| TrackDescriptor { name: Some(name.to_owned()), parent_uuid, ..Default::default() };
        if !tree.critical_path.is_empty() {
            let track = self.track(named("Critical path"))?;
            tree.critical_path
                .iter()
                .try_for_each(|step| self.process(track, &tree.rows[step.row], step.start, step.length))?;
        }
        let (mut rows, mut busy, mut free) = (Vec::from_iter(&tree.rows), BinaryHeap::new(), BTreeSet::new());
        rows.sort_by_key(|row| (row.origin, row.start));
        for row in rows {
            while let Some(&Reverse((_, track))) =
                busy.peek().filter(|Reverse((end, _))| *end <= (row.origin, row.start))
            {
                free.insert(track);
                busy.pop();
            }
            // Perfetto shows the tracks of one name as rows of one.
            let track = free.pop_first().map_or_else(|| self.track(named("All processes")), Ok)?;
            self.process(track, row, row.start, row.wall)?;
            busy.push(Reverse(((row.origin, row.end()), track)));
        }
        Ok(())
    }

    fn device(&mut self, device: &Device) -> io::Result<()> {
        for series in &device.metrics {
            let name = Some(format!("{} {}: {}", device.name, device.id, series.metric.code()));
            let track = self.track(TrackDescriptor {
                name,
                counter: Some(CounterDescriptor::default()),
                ..Default::default()
            })?;
            for (time, value) in &series.points {
                let time = Timestamp(device.origin.0.saturating_add(time.as_nanos() as u64));
                self.event(
                    time,
                    track,
                    COUNTER,
                    TrackEvent { double_counter_value: Some(*value), ..TrackEvent::default() },
                )?;
            }
        }
        Ok(())
    }
}

/// Writes the trace.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    let depths = depths(profile);
    limits::check_streamed(
        profile.stacks.iter().map(|(stack, _)| depths[*stack]).collect(),
        limits::USE_A_TREE,
    )?;
    let (threads, gpu) = (&profile.recording.threads, gpu::gpu(profile).ok());
    let spans = timeline::spans(profile, gpu.as_ref());
    let (tasks, stacks, frames, modules, totals) = Default::default();
    let mut writer = Writer { out, profile, last_track: 0, tasks, stacks, frames, modules, totals };
    writer.packet(TracePacket { sequence_flags: Some(STATE_CLEARED), ..TracePacket::default() })?;
    // Latest first, so that each thread gets its last name.
    let mut used: BTreeSet<_> = spans.iter().map(|span| span.thread).collect();
    used.extend(profile.threads.iter().map(|(thread, _)| *thread));
    used.into_iter().rev().try_for_each(|id| writer.task(&threads[id]))?;
    timeline::samples(profile).try_for_each(|timed| writer.sample(timed))?;
    spans
        .chunk_by(|a, b| (threads[a.thread].key(), a.track) == (threads[b.thread].key(), b.track))
        .try_for_each(|spans| writer.spans(spans))?;
    processes(profile)
        .iter()
        .filter(|tree| tree.rows.len() > 1)
        .try_for_each(|tree| writer.processes(tree))?;
    gpu.iter().flat_map(|gpu| &gpu.devices).try_for_each(|device| writer.device(device))
}
