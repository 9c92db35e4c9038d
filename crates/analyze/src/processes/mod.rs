//! The tree of the processes that ran, and the chain of them that decided the wall time.

mod critical_path;
mod subject;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::{Exit, Pass, ProcessLife, Processes};
use stallscope_types::{Pid, Timestamp};

pub use critical_path::Step;

use crate::running::for_each_running;
use crate::{Profile, SaturatingSum};

const NO_PROCESSES: &str =
    "The recording does not list its processes. Record again with this version of stallscope.";

/// One process. Times count from the start of its recording.
#[derive(Clone, Debug)]
pub struct ProcessRow {
    /// What the recording says of it.
    pub life: ProcessLife,
    /// How many of its ancestors are above it in the list.
    pub depth: usize,
    /// When it started, or zero if that was before the recording.
    pub start: Duration,
    /// How long it ran while it was recorded.
    pub wall: Duration,
    /// Its own time on a CPU in that, without its children's.
    pub cpu: Duration,
    /// How it ended, if that is known.
    pub exit: Option<Exit>,
    /// What it worked on, by its arguments: a compiler's source file, or the like.
    pub subject: Option<String>,
    /// The part of the wall time that it decided.
    pub critical: Duration,
    /// Its pass, by its place among the profile's.
    pub run: usize,
    /// The start of that pass.
    pub origin: Timestamp,
    /// The indices of its children, in the order of their starts.
    children: Vec<usize>,
}

/// The processes view.
#[derive(Default)]
pub struct ProcessTree {
    /// Each process before its children, which are in the order of their starts.
    pub rows: Vec<ProcessRow>,
    /// The chain that decided the wall time of each command that was launched or seen to end, in order.
    pub critical_path: Vec<Step>,
}

impl ProcessRow {
    /// When it ended, or else the recording did.
    pub fn end(&self) -> Duration {
        self.start.saturating_add(self.wall)
    }

    /// Its name, with what it worked on.
    pub fn title(&self) -> String {
        self.subject
            .as_ref()
            .map_or(self.life.name.clone(), |subject| format!("{} {subject}", self.life.name))
    }
}

/// Whether the recording lists its processes.
pub fn has_data(profile: &Profile<'_>) -> bool {
    profile.passes().any(Pass::has::<Processes>)
}

/// The processes that `profile` selects: those that ran in the chosen time and have a chosen thread.
pub fn processes(profile: &Profile<'_>) -> Result<ProcessTree, &'static str> {
    if !has_data(profile) {
        return Err(NO_PROCESSES);
    }
    let (mut tree, mut sampled) =
        (ProcessTree::default(), FxHashMap::<(usize, Pid), Vec<(Timestamp, Duration)>>::default());
    let lives: Vec<Vec<ProcessLife>> = profile.passes().map(lives).collect();
    let all =
        profile.passes().zip(&lives).flat_map(|(pass, lives)| lives.iter().map(move |life| (pass, life)));
    let uncounted: FxHashSet<Pid> =
        all.filter(|(pass, life)| counted_cpu(pass, life).is_none()).map(|(_, life)| life.pid).collect();
    if !uncounted.is_empty() {
        for_each_running(profile, |run, sample, time| {
            let thread = &profile.recording.threads[sample.thread];
            if uncounted.contains(&thread.pid) {
                add_time(sampled.entry((run, thread.pid)).or_default(), thread.seen, time);
            }
        });
    }
    for (run, (pass, lives)) in profile.passes().zip(lives).enumerate() {
        let mut accounted: FxHashMap<Pid, Vec<(Timestamp, Duration)>> = FxHashMap::default();
        for (thread, spent) in pass.times().flat_map(|interval| interval.threads) {
            let thread = &profile.recording.threads[thread];
            add_time(
                accounted.entry(thread.pid).or_default(),
                thread.seen,
                Duration::from_nanos(spent.on_cpu),
            );
        }
        let row = |life: ProcessLife| {
            let lived = life.start.unwrap_or_default()..=life.end.unwrap_or(Timestamp::MAX);
            let sum = |times: Option<&Vec<(Timestamp, Duration)>>| {
                let own = times.into_iter().flatten().filter(|(seen, _)| lived.contains(seen));
                own.map(|(_, time)| *time).saturating_sum()
            };
            // The accounts miss a thread's last moments, and samples may miss a short one altogether.
            let estimate = || sum(accounted.get(&life.pid)).max(sum(sampled.get(&(run, life.pid))));
            let start = life.start.unwrap_or(pass.start).max(pass.start);
            ProcessRow {
                depth: 0,
                start: start.since(pass.start),
                wall: life.end.unwrap_or(pass.end).since(start),
                cpu: counted_cpu(pass, &life).unwrap_or_else(estimate),
                exit: life.exit,
                subject: life.arguments.as_deref().and_then(|arguments| subject::of(&life.name, arguments)),
                critical: Duration::ZERO,
                run,
                origin: pass.start,
                children: Vec::new(),
                life,
            }
        };
        tree.add_run(pass, lives.into_iter().map(row).collect());
    }
    tree.select(profile);
    Ok(tree)
}

/// The kernel's count of its time on a CPU, unless a part of that fell before the window that `pass` has kept.
fn counted_cpu(pass: &Pass, life: &ProcessLife) -> Option<Duration> {
    life.cpu.filter(|_| pass.run.is_some() || life.start >= Some(pass.start)).map(Duration::from_nanos)
}

/// Adds to the time of the thread that was `seen` at that moment.
fn add_time(times: &mut Vec<(Timestamp, Duration)>, seen: Timestamp, time: Duration) {
    match times.last_mut().filter(|(last, _)| *last == seen) {
        Some((_, sum)) => *sum = sum.saturating_add(time),
        None => times.push((seen, time)),
    }
}

/// The last statement about each process, in the order of their starts.
fn lives(pass: &Pass) -> Vec<ProcessLife> {
    let statements = pass.stream::<Processes>().flat_map(|Processes(lives)| lives);
    let latest: FxHashMap<_, _> = statements.map(|life| ((life.start, life.pid), life)).collect();
    let last = pass.bounds().to;
    let has_lived =
        |life: &ProcessLife| life.end.is_none_or(|end| end >= pass.start) && life.start <= Some(last);
    let until_last = |life: ProcessLife| match life.end > Some(last) {
        true => ProcessLife { end: None, cpu: None, peak_rss: None, exit: None, ..life },
        false => life,
    };
    let mut lives = Vec::from_iter(latest.into_values().filter(has_lived).map(until_last));
    lives.sort_by_key(|life| (life.start, life.pid));
    lives
}

impl ProcessTree {
    /// Adds the processes of one pass, which are in the order of their starts.
    fn add_run(&mut self, pass: &Pass, mut rows: Vec<ProcessRow>) {
        let is_older = |row: &&ProcessRow| row.life.start.is_none();
        let mut latest: FxHashMap<Pid, usize> =
            rows.iter().take_while(is_older).map(|row| row.life.pid).zip(0..).collect();
        let mut roots = Vec::new();
        for index in 0..rows.len() {
            match latest.get(&rows[index].life.parent).filter(|parent| **parent != index) {
                Some(parent) => rows[*parent].children.push(index),
                None => roots.push(index),
            }
            latest.insert(rows[index].life.pid, index);
        }
        let command = roots
            .first()
            .copied()
            .filter(|_| roots.len() == 1 || pass.run.is_some() && rows[roots[0]].life.start.is_some());
        if let Some(command) = command.filter(|_| pass.run.is_some()) {
            rows[command].exit = rows[command]
                .exit
                .or(pass.run.and_then(|run| run.exit).filter(|_| rows[command].life.end.is_some()));
        }
        let command =
            command.filter(|root| rows[*root].life.end.is_some() || rows[*root].life.start.is_some());
        let mut steps = command.map(|root| critical_path::of(&rows, root)).unwrap_or_default();
        steps.iter().for_each(|step| rows[step.row].critical += step.length);

        let (mut places, mut pending) =
            (vec![0; rows.len()], Vec::from_iter(roots.into_iter().rev().map(|root| (root, 0))));
        while let Some((index, depth)) = pending.pop() {
            pending.extend(
                std::mem::take(&mut rows[index].children).into_iter().rev().map(|child| (child, depth + 1)),
            );
            places[index] = self.rows.len();
            self.rows.push(ProcessRow { depth, ..rows[index].clone() });
        }
        steps.iter_mut().for_each(|step| step.row = places[step.row]);
        self.critical_path.extend(steps);
    }

    fn select(&mut self, profile: &Profile<'_>) {
        let (filter, threads) = (&profile.filter, profile.recording.threads.iter());
        let chosen: FxHashSet<Pid> =
            threads.filter(|(id, _)| profile.selection.has_thread(*id)).map(|(_, it)| it.pid).collect();
        let is_chosen = |row: &ProcessRow| {
            let is_named = filter.threads.is_empty()
                && filter.cgroups.is_empty()
                && filter.has_process(row.life.pid, &row.life.name);
            (is_named || chosen.contains(&row.life.pid))
                && row.start < filter.time().end
                && row.end() >= filter.time().start
        };
        let (mut places, mut above) = (Vec::new(), Vec::new());
        for row in std::mem::take(&mut self.rows) {
            places.push(is_chosen(&row).then_some(self.rows.len()));
            while above.pop_if(|depth| *depth >= row.depth).is_some() {}
            if is_chosen(&row) {
                above.push(row.depth);
                self.rows.push(ProcessRow { depth: above.len() - 1, ..row });
            }
        }
        self.critical_path.retain_mut(|step| places[step.row].map(|place| step.row = place).is_some());
    }
}
