//! The life of each process, from the records of tasks and from what the BPF program adds to those.

use rustc_hash::FxHashMap;
use stallscope_bpf::sampler::{Capture, Occasion};
use stallscope_perf::Record;
use stallscope_recording::{Exit, ProcessLife, Processes};
use stallscope_session::Target;
use stallscope_stacks::Machine;
use stallscope_types::{Pid, Timestamp};

/// The last argument of a program whose arguments were too long to keep.
const CUT: &str = "…";

#[derive(Default)]
struct Followed {
    life: ProcessLife,
    /// The nanoseconds on a CPU of its threads that have ended.
    runtime: u64,
    inherited_peak: u64,
    is_written: bool,
    /// The last exit of one of its threads, from that of the main one on.
    last_exit: Option<Timestamp>,
    /// Whether it was gone when the last chunk was taken.
    was_gone: bool,
    /// Whether it may be outside the target. Nothing of it is written meanwhile.
    is_unconfirmed: bool,
}

#[derive(Default)]
pub(crate) struct ProcessLives {
    /// Whether the BPF program reports each exec and each exit.
    has_reports: bool,
    keeps_arguments: bool,
    /// Whether the records are of the whole machine, so that only a sample or a report shows a process to be the target's.
    sees_outsiders: bool,
    followed: FxHashMap<Pid, Followed>,
    /// Those whose numbers have been given out again since the last chunk.
    replaced: Vec<ProcessLife>,
}

fn split_arguments(bytes: &[u8]) -> Option<Vec<String>> {
    let arguments = bytes.strip_suffix(b"\0").unwrap_or(bytes).split(|byte| *byte == 0);
    (!bytes.is_empty())
        .then(|| arguments.map(|argument| String::from_utf8_lossy(argument).into_owned()).collect())
}

fn arguments_of(machine: &impl Machine, pid: Pid) -> Option<Vec<String>> {
    split_arguments(&machine.process(pid)?.arguments()?)
}

impl ProcessLives {
    pub(super) fn new(target: &Target, has_reports: bool, keeps_arguments: bool) -> Self {
        let sees_outsiders = matches!(target, Target::Cgroup(_));
        Self { has_reports, keeps_arguments, sees_outsiders, ..Self::default() }
    }

    /// Adds a process that the target had before the recording.
    pub(super) fn add_running(&mut self, machine: &impl Machine, pid: Pid) {
        self.find(machine, pid, None);
        self.confirm(machine, pid);
    }

    /// Notes that a process is the target's.
    fn confirm(&mut self, machine: &impl Machine, pid: Pid) {
        if let Some(followed) = self.followed.get_mut(&pid).filter(|it| it.is_unconfirmed) {
            (followed.is_unconfirmed, followed.is_written) = (false, false);
            if self.keeps_arguments && followed.life.arguments.is_none() {
                followed.life.arguments = arguments_of(machine, pid);
            }
        }
    }

    /// Adds a process whose fork was not seen, unless it is known. Without a `start` it is older than the recording.
    fn find(&mut self, machine: &impl Machine, pid: Pid, start: Option<Timestamp>) -> &mut ProcessLife {
        let followed = self.followed.entry(pid).or_insert_with(|| {
            let process = machine.process(pid);
            let process = process.as_ref();
            let life = ProcessLife {
                pid,
                parent: process
                    .and_then(|it| it.status().ok())
                    .map(|status| status.parent)
                    .unwrap_or_default(),
                start,
                name: process.and_then(|it| it.thread_name(pid.main_thread())).unwrap_or_default(),
                arguments: (self.keeps_arguments && !self.sees_outsiders)
                    .then(|| arguments_of(machine, pid))
                    .flatten(),
                ..ProcessLife::default()
            };
            Followed { life, is_unconfirmed: self.sees_outsiders, ..Followed::default() }
        });
        followed.is_written = false;
        &mut followed.life
    }

    pub(crate) fn follow(&mut self, machine: &impl Machine, time: Timestamp, record: &Record<'_>) {
        match *record {
            // Tasks outside our pid namespace all have the number zero.
            Record::Fork { child, parent, synthetic }
                if child.tid == child.pid.main_thread() && child.pid != Pid(0) =>
            {
                let source = self.followed.get(&parent.pid).map(|parent| &parent.life);
                let life = ProcessLife {
                    pid: child.pid,
                    parent: parent.pid,
                    start: (!synthetic).then_some(time),
                    name: source.map(|parent| parent.name.clone()).unwrap_or_default(),
                    arguments: source.and_then(|parent| parent.arguments.clone()),
                    ..ProcessLife::default()
                };
                let followed = Followed { life, is_unconfirmed: self.sees_outsiders, ..Followed::default() };
                let earlier = self.followed.insert(child.pid, followed).filter(|it| !it.is_unconfirmed);
                self.replaced.extend(earlier.map(|earlier| earlier.life).filter(|life| life.end.is_some()));
            }
            Record::Comm { task, name, exec } if task.tid == task.pid.main_thread() && task.pid != Pid(0) => {
                let life = self.find(machine, task.pid, exec.then_some(time));
                // A process lives on if another of its threads has replaced the main one by an exec.
                (life.name, life.end) =
                    (String::from_utf8_lossy(name).into_owned(), life.end.filter(|_| !exec));
                if exec {
                    life.arguments = None;
                }
            }
            // The arguments are in place only once the program has been mapped.
            Record::Mmap(ref mmap) if self.keeps_arguments && !self.has_reports => {
                let lacking = self.followed.get_mut(&mmap.pid).filter(|it| it.life.arguments.is_none());
                if let Some((followed, process)) = lacking.zip(machine.process(mmap.pid)) {
                    let arguments = arguments_of(machine, mmap.pid);
                    // By now it may be running yet another program.
                    let is_same =
                        process.thread_name(mmap.pid.main_thread()).as_ref() == Some(&followed.life.name);
                    (followed.life.arguments, followed.is_written) = (arguments.filter(|_| is_same), false);
                }
            }
            Record::Sample(ref sample) if self.sees_outsiders => self.confirm(machine, sample.task.pid),
            Record::Exit(task) => {
                let Some(followed) = self.followed.get_mut(&task.pid) else { return };
                let is_main = task.tid == task.pid.main_thread();
                if is_main && !self.has_reports {
                    (followed.life.end, followed.is_written) = (Some(time), false);
                } else if is_main || followed.last_exit.is_some() {
                    followed.last_exit = Some(time);
                }
            }
            _ => {}
        }
    }

    pub(super) fn handle(&mut self, machine: &impl Machine, capture: &Capture<'_>) {
        self.take_report(capture);
        if self.sees_outsiders {
            self.confirm(machine, capture.sample.task.pid);
        }
    }

    fn take_report(&mut self, Capture { sample, occasion, .. }: &Capture<'_>) {
        let Some(followed) = self.followed.get_mut(&sample.task.pid) else { return };
        let life = &mut followed.life;
        match *occasion {
            Occasion::ProgramStart(start) => {
                (followed.inherited_peak, life.arguments) =
                    (start.inherited_peak, split_arguments(start.arguments));
                life.arguments
                    .iter_mut()
                    .filter(|_| start.is_cut)
                    .for_each(|arguments| arguments.push(CUT.to_owned()));
            }
            Occasion::ThreadExit(exit) => {
                followed.runtime += exit.runtime().as_nanos() as u64;
                if let Some(status) = exit.process_status() {
                    (life.end, life.exit) = (Some(sample.time), Some(Exit::from_wait_status(status)));
                    life.peak_rss = exit.peak(followed.inherited_peak);
                } else if life.end.is_none() {
                    return;
                }
                life.cpu = life.start.map(|_| followed.runtime);
            }
            _ => return,
        }
        followed.is_written = false;
    }

    /// Ends those that are gone without a report, as kernel threads are, and others when the buffers were full. A report may
    /// still be on its way, so they get until the next chunk unless this one `is_last`.
    pub(super) fn end_unreported(&mut self, machine: &impl Machine, is_last: bool) {
        let ending =
            self.followed.iter_mut().filter(|(_, it)| it.life.end.is_none() && it.last_exit.is_some());
        for (pid, followed) in ending {
            let is_gone = machine.process(*pid).is_some_and(|process| !process.is_alive());
            if is_gone && (is_last || followed.was_gone) {
                (followed.life.end, followed.is_written) = (followed.last_exit, false);
            }
            followed.was_gone = is_gone;
        }
    }

    /// Notes the peak memory of those that are still running.
    pub(super) fn read_peaks(&mut self, machine: &impl Machine) {
        for (pid, followed) in
            self.followed.iter_mut().filter(|(_, it)| it.life.end.is_none() && !it.is_unconfirmed)
        {
            followed.life.peak_rss = machine.process(*pid).and_then(|process| process.peak_memory());
            followed.is_written = false;
        }
    }

    /// Has the next chunk state all that are running.
    pub(super) fn restate(&mut self) {
        self.followed.values_mut().for_each(|followed| followed.is_written = false);
    }

    /// Those that have changed since the last call.
    pub(crate) fn take(&mut self) -> Processes {
        let mut changed = std::mem::take(&mut self.replaced);
        self.followed.retain(|_, followed| {
            let is_due = !std::mem::replace(&mut followed.is_written, true) && !followed.is_unconfirmed;
            changed.extend(is_due.then(|| followed.life.clone()));
            followed.life.end.is_none()
        });
        changed.sort_unstable_by_key(|life| (life.start, life.pid));
        Processes(changed)
    }
}

#[cfg(test)]
mod tests {
    use stallscope_perf::Task;
    use stallscope_stacks::fake::FakeMachine;

    use super::*;

    #[test]
    fn a_process_that_is_gone_without_a_report_ends_at_its_exit_and_is_forgotten() {
        let root = tempfile::tempdir().unwrap();
        let (machine, mut lives) =
            (FakeMachine::new(root.path()), ProcessLives::new(&Target::Everything, true, false));
        let [parent, child] = [Pid(2), Pid(7)].map(|pid| Task { pid, tid: pid.main_thread() });
        lives.follow(&machine, Timestamp(10), &Record::Fork { child, parent, synthetic: false });
        lives.follow(&machine, Timestamp(20), &Record::Exit(child));
        let mut next_chunk = || {
            lives.end_unreported(&machine, false);
            lives.restate();
            Vec::from_iter(lives.take().0.iter().map(|life| life.end))
        };
        assert_eq!(
            [next_chunk(), next_chunk(), next_chunk()],
            [vec![None], vec![Some(Timestamp(20))], vec![]]
        );
    }
}
