//! The thread that traces: from the census to the last chunk.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_binaries::find::Finder;
use stallscope_host::Host;
use stallscope_perf::Task;
use stallscope_perf::live::now;
use stallscope_perf::live::probe::{Prober, Probes};
use stallscope_recording::{Hit, Hits, Table, Tables, Thread, ThreadId, TraceSetup, TracedId, Writer};
use stallscope_types::Timestamp;

use super::census;
use super::governor::Governor;
use super::lineup::{Attached, Lineup};
use crate::setup::setup;

/// A rate that jumps is noticed within this time.
const TICK: Duration = Duration::from_millis(2);
/// The threads of a process that exits have all let go of its memory within this time.
const EXITING: Duration = Duration::from_millis(100);
const FLUSH_PERIOD: Duration = Duration::from_millis(500);
const HITS_IN_A_CHUNK: usize = 16_384;
/// A report holds every call in memory.
const MOST_HITS: u64 = 8_000_000;
/// The probes cost the target until this thread gets a CPU and takes them away.
const NICENESS: i32 = -15;

pub(super) struct Run {
    finder: Arc<Finder>,
    prober: Prober,
    lineup: Lineup,
    writer: Writer<File>,
    stop: Arc<AtomicBool>,
    tables: Tables,
    threads: FxHashMap<Task, ThreadId>,
    batch: Hits,
    hits: u64,
    hits_of: Table<TracedId, u64>,
}

impl Run {
    pub(super) fn new(
        finder: Arc<Finder>,
        prober: Prober,
        lineup: Lineup,
        writer: Writer<File>,
        stop: Arc<AtomicBool>,
    ) -> Self {
        let hits_of = lineup.functions.map(|_| 0);
        Self {
            finder,
            prober,
            lineup,
            writer,
            stop,
            tables: Tables::default(),
            threads: FxHashMap::default(),
            batch: Hits::default(),
            hits: 0,
            hits_of,
        }
    }

    pub(super) fn trace(
        mut self,
        target: String,
        window: Option<Duration>,
        attached: Option<Attached>,
    ) -> io::Result<(TraceSetup, Duration)> {
        // On Linux this affects the calling thread alone, and those that it starts.
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let host = self.finder.host().clone();
        let governor = window
            .filter(|_| !self.lineup.is_named)
            .map(|window| Governor::new(window, self.prober.hit_cost(), self.prober.method()));
        if let Some(governor) = &governor {
            self.hits =
                census::take(&host, &mut self.prober, &mut self.lineup, governor, || self.stop.load(Relaxed));
        }
        let Attached { mut probes, since } =
            attached.unwrap_or_else(|| self.lineup.attach(&host, &mut self.prober));
        self.writer.trace(&self.state(None))?;
        self.writer.begin(&setup(&host, target, since))?;

        let deadline = window.map_or(Timestamp::MAX, |window| Timestamp(since.0 + window.as_nanos() as u64));
        let mut flushed = Instant::now();
        let (end, stopped) = loop {
            let (is_stopped, time) = (self.stop.load(Relaxed), now().min(deadline));
            self.read(&host, since, time);
            if let Some(governor) = &governor {
                self.give_up_offender(governor, time.since(since), &mut probes);
            }
            if let Some(ended) = self.probes_ended(&host, time) {
                let cause =
                    "the thread that held the probes ended, which only uprobe_multi survives, until a fork";
                break (ended, Some(cause.to_owned()));
            } else if is_stopped || time == deadline || probes.is_empty() {
                break (time, None);
            } else if governor
                .as_ref()
                .is_some_and(|governor| governor.is_spent(self.hits, self.prober.forks()))
            {
                let has_forked = !self.prober.forks().exposure.is_zero();
                let cause =
                    if has_forked { "calls and forks" } else { "calls that came faster than in the census" };
                break (time, Some(format!("{cause} had used up the budget")));
            } else if self.hits > MOST_HITS {
                break (time, Some(format!("a trace holds at most {} million hits", MOST_HITS / 1_000_000)));
            } else if self.batch.count() >= HITS_IN_A_CHUNK || flushed.elapsed() >= FLUSH_PERIOD {
                self.flush()?;
                flushed = Instant::now();
            } else {
                std::thread::sleep(TICK);
            }
        };
        let lost = self.prober.losses();
        let heard: u64 = self.lineup.active().iter().map(|id| self.hits_of[*id]).sum();
        self.hits +=
            (heard as f64 * self.prober.lingering().div_duration_f64(end.since(since).max(TICK))) as u64;
        probes.sort_by_key(|(id, _)| Reverse(id.map(|id| self.hits_of[id])));
        self.prober.remove(probes.into_iter().map(|(_, probes)| probes).collect());
        self.flush()?;
        self.prober.await_removals();
        self.prober.read(now(), |_| self.hits += 1);
        let state = TraceSetup { lost: lost?, ..self.state(stopped) };
        self.writer.trace(&state)?;
        self.writer.end(end)?;
        self.writer.into_inner().sync_data().map(|()| (state, end.since(since)))
    }

    /// If the trace is ahead of its plan, stops tracing the function that is furthest above its rate in the
    /// census, so that the others can go on. One that has all the hits is left to end the trace.
    fn give_up_offender(
        &mut self,
        governor: &Governor,
        elapsed: Duration,
        probes: &mut Vec<(Option<TracedId>, Probes)>,
    ) {
        let active = self.lineup.active();
        let hits: u64 = active.iter().map(|id| self.hits_of[*id]).sum();
        let rate = |id: TracedId| (self.hits_of[id] as f64 / 2.0 / elapsed.as_secs_f64()) as u64;
        let excess =
            |id: &TracedId| rate(*id).saturating_sub(self.lineup.functions[*id].traced.rate.unwrap_or(0));
        if governor.is_ahead(hits, elapsed)
            && let Some(id) = active
                .into_iter()
                .max_by_key(excess)
                .filter(|id| self.hits_of[*id] < hits && !self.lineup.shares_probes(*id))
        {
            self.prober.remove(
                probes.extract_if(.., |(owner, _)| *owner == Some(id)).map(|(_, probes)| probes).collect(),
            );
            self.lineup.functions[id].traced.rate = Some(rate(id));
            self.hits += (2.0 * rate(id) as f64 * self.prober.lingering().as_secs_f64()) as u64;
            self.lineup.skip(id, "its calls came faster than in the census, so it was given up".to_owned());
        }
    }

    /// When the probes of a process stopped, if that has outlived the thread that held them.
    fn probes_ended(&self, host: &Host, time: Timestamp) -> Option<Timestamp> {
        let (task, ended) = self.prober.lost_holder()?;
        (time.since(ended) > EXITING && host.process(task.pid).live_thread().is_some()).then_some(ended)
    }

    fn state(&self, stopped: Option<String>) -> TraceSetup {
        let (method, hit_ns) = (self.prober.method(), self.prober.hit_cost().as_nanos() as u64);
        let forks = self.prober.forks();
        TraceSetup {
            method,
            hit_ns,
            functions: self.lineup.listed(),
            hits: self.hits,
            forks: forks.count,
            inherited_ns: forks.exposure.as_nanos() as u64,
            lost: 0,
            stopped,
        }
    }

    fn read(&mut self, host: &Host, since: Timestamp, until: Timestamp) {
        self.prober.read(until, |hit| {
            self.hits += 1;
            let is_traced = |(_, id): &&(_, TracedId)| {
                hit.time >= since && self.lineup.functions[*id].traced.skipped.is_none()
            };
            for &(role, function) in self.lineup.meanings(hit.site).iter().filter(is_traced) {
                let thread = *self
                    .threads
                    .entry(hit.task)
                    .or_insert_with(|| self.tables.threads.push(describe(host, hit.task)));
                self.hits_of[function] += 1;
                self.batch.push(Hit {
                    time: hit.time,
                    thread,
                    function,
                    role,
                    goroutine: hit.goroutine,
                    depth: hit.depth,
                    losses: hit.losses,
                });
            }
        });
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.tables(&self.tables.take())?;
        self.writer.hits(&self.batch.take())
    }
}

fn describe(host: &Host, Task { pid, tid }: Task) -> Thread {
    let name_of = |tid| host.process(pid).thread_name(tid).unwrap_or_else(|| format!(":{tid}"));
    Thread { pid, tid, name: name_of(tid), process_name: name_of(pid.main_thread()) }
}
