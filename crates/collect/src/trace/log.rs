//! Writing the hits of a trace, whichever way they were heard.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_bpf::probe;
use stallscope_host::Host;
use stallscope_perf::Task;
use stallscope_recording::{
    Hit, Hits, Note, Table, Tables, Thread, ThreadId, TraceSetup, Traced, TracedId, Watches, Writer,
};
use stallscope_types::{ProbeMethod, Tid, Timestamp};

use super::goroutines::Goroutines;
use super::probe_set::ProbeSet;

const FLUSH_PERIOD: Duration = Duration::from_millis(500);
const HITS_IN_A_CHUNK: usize = 16_384;
/// A report holds every call in memory.
const MAX_HITS: u64 = 8_000_000;
/// A window forgets threads only with their segment, and a server may start one for each request.
const MAX_SEGMENT_SIZE: usize = 10_000;

pub(super) struct Log {
    /// How the trace has gone so far.
    pub(super) state: TraceSetup,
    pub(super) watches: Watches,
    pub(super) hits_of: Table<TracedId, u64>,
    /// When the first hit could be heard.
    pub(super) since: Timestamp,
    /// Whether the sink forgets old hits. Otherwise there must not be too many.
    pub(super) is_continuous: bool,
    host: Host,
    writer: Writer,
    tables: Tables,
    threads: FxHashMap<Task, ThreadId>,
    /// The birth of the latest task that was heard under each number.
    births: FxHashMap<Tid, Option<Timestamp>>,
    goroutines: Goroutines,
    batch: Hits,
    flushed: Instant,
    /// The threads and the chunks that the segment has.
    segment_size: usize,
}

impl Log {
    pub(super) fn new(
        host: Host,
        writer: Writer,
        probe_set: &ProbeSet,
        (method, hit_cost): (ProbeMethod, Duration),
    ) -> Self {
        let state = TraceSetup {
            method,
            hit_ns: hit_cost.as_nanos() as u64,
            functions: Table::default(),
            hits: 0,
            forks: 0,
            inherited_ns: 0,
            lost: 0,
            stopped: None,
        };
        Self {
            state,
            watches: Watches::default(),
            hits_of: probe_set.functions.map(|_| 0),
            since: Timestamp::default(),
            is_continuous: false,
            host,
            writer,
            tables: Tables::default(),
            threads: FxHashMap::default(),
            births: FxHashMap::default(),
            goroutines: Goroutines::default(),
            batch: Hits::default(),
            flushed: Instant::now(),
            segment_size: 0,
        }
    }

    pub(super) fn begin(&mut self, functions: Table<TracedId, Traced>, since: Timestamp) {
        self.since = since;
        self.writer.begin(since);
        self.restate(functions);
    }

    /// Writes the state, with `functions` as those that are traced.
    pub(super) fn restate(&mut self, functions: Table<TracedId, Traced>) {
        self.state.functions = functions;
        self.writer.write(&self.state);
    }

    /// The entry for the thread that `task` is at the time `seen`.
    pub(super) fn thread(&mut self, task: Task, seen: Timestamp) -> ThreadId {
        *self.threads.entry(task).or_insert_with(|| {
            let Task { pid, tid } = task;
            self.segment_size += 1;
            let name_of = |tid| self.host.process(pid).thread_name(tid).unwrap_or_else(|| format!(":{tid}"));
            self.tables.threads.push(Thread {
                pid,
                tid,
                name: name_of(tid),
                process_name: name_of(pid.main_thread()),
                seen,
                ..Thread::default()
            })
        })
    }

    /// Notes a reuse of the number `tid`, if an earlier task was heard under it.
    fn note_birth(&mut self, tid: Tid, birth: Option<Timestamp>) {
        let known = self.births.entry(tid).or_insert(birth);
        if let Some(time) = birth.filter(|_| birth > *known) {
            *known = birth;
            self.tables.reuses.push((tid, time));
            self.threads.retain(|task, _| task.tid != tid);
        }
    }

    /// Keeps what `hit` means for each function that `is_watched`.
    pub(super) fn add(
        &mut self,
        probe_set: &ProbeSet,
        hit: probe::Hit,
        is_watched: impl Fn(TracedId) -> bool,
    ) {
        let probe::Hit { time, task, births, site, goroutine, depth, losses } = hit;
        self.note_birth(task.pid.main_thread(), births[0]);
        self.note_birth(task.tid, births[1]);
        for &(role, function) in probe_set.meanings(site) {
            if time < self.since
                || probe_set.functions[function].traced.skipped.is_some()
                || !is_watched(function)
            {
                continue;
            }
            let depth = match self.state.method {
                ProbeMethod::Breakpoint if goroutine != 0 => {
                    self.goroutines.depth((task.pid, goroutine), function, role, depth)
                }
                _ => depth,
            };
            let thread = self.thread(task, time);
            self.hits_of[function] += 1;
            self.batch.push(Hit { time, thread, function, role, goroutine, depth, losses });
        }
    }

    /// Why no more hits can be taken, if none can.
    pub(super) fn overflow(&self) -> Option<String> {
        (!self.is_continuous && self.state.hits > MAX_HITS)
            .then(|| format!("a trace holds at most {} million hits", MAX_HITS / 1_000_000))
    }

    /// Writes the hits if enough of them have gathered or enough time has passed, and otherwise sleeps for `pause`.
    pub(super) fn flush_or_sleep(&mut self, pause: Duration) {
        if self.batch.count() >= HITS_IN_A_CHUNK || self.flushed.elapsed() >= FLUSH_PERIOD {
            return self.flush();
        }
        std::thread::sleep(pause);
    }

    pub(super) fn flush(&mut self) {
        self.flushed = Instant::now();
        self.writer.write(&self.tables.take());
        self.writer.write(&self.watches);
        self.writer.write(&self.batch.take());
        self.segment_size += 1;
        // Turns refer to the threads of their segment.
        if self.is_continuous && self.segment_size > MAX_SEGMENT_SIZE && self.watches.turns.is_empty() {
            self.writer.end_segment();
            (self.tables, self.threads, self.births, self.segment_size) = Default::default();
        }
    }

    pub(super) fn finish(mut self, probe_set: &ProbeSet, end: Timestamp, note: Option<&Note>) -> TraceSetup {
        self.flush();
        self.restate(probe_set.listed());
        note.into_iter().for_each(|note| self.writer.write(note));
        self.writer.end(end);
        self.state
    }
}
