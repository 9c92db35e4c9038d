//! Feeding the run queues from the library's stream of events, on a thread of its own.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_events::sched::{Event, Events, Task};
use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::{Birth, Grain, Party, SchedTask, TaskKey};
use stallscope_types::{Cpu, Pid, Tid, Timestamp};

use super::bpf::Failure;
use super::run_queues::RunQueues;
use super::tally::{Collected, OnCpu, UNKNOWN_CGROUP};

const TICK: Duration = Duration::from_millis(50);

pub(super) struct Tracepoints {
    /// Each request asks for the waits up to a time.
    requests: Option<Sender<Timestamp>>,
    harvests: Receiver<Result<Collected, stallscope_events::Error>>,
    thread: Option<JoinHandle<()>>,
}

struct EventReader {
    host: Host,
    grain: Grain,
    run_queues: RunQueues,
    holders: FxHashMap<Tid, (Task, OnCpu)>,
    /// When each task began, if its fork was seen.
    births: FxHashMap<Tid, Birth>,
    /// The tasks that ended in the last interval, and in this one. A task still runs for a moment after its exit.
    ended: [Vec<TaskKey>; 2],
}

impl Tracepoints {
    pub(super) fn start(host: Host, grain: Grain) -> Result<Self, Failure> {
        let (events, reader) = (
            Events::of_machine()?,
            EventReader {
                host,
                grain,
                run_queues: RunQueues::default(),
                holders: FxHashMap::default(),
                births: FxHashMap::default(),
                ended: Default::default(),
            },
        );
        let ((requests, inbox), (outbox, harvests)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            reader
                .run(events, &inbox, |collected| _ = outbox.send(Ok(collected)))
                .unwrap_or_else(|error| _ = outbox.send(Err(error)))
        };
        Ok(Self {
            requests: Some(requests),
            harvests,
            thread: Some(thread::Builder::new().name("sched events".into()).spawn(run)?),
        })
    }

    pub(super) fn collect(&mut self) -> Result<Collected, Failure> {
        let _ = self.requests.as_ref().map(|requests| requests.send(now()));
        Ok(self.harvests.recv()??)
    }
}

impl Drop for Tracepoints {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl EventReader {
    fn run(
        mut self,
        mut events: Events,
        requests: &Receiver<Timestamp>,
        deliver: impl Fn(Collected),
    ) -> Result<(), stallscope_events::Error> {
        let mut due = None;
        loop {
            let event = events.next_event(TICK)?;
            let time =
                event.as_ref().map_or(Timestamp::MAX, |event| Timestamp(event.time().as_nanos() as u64));
            match requests.try_recv() {
                Err(TryRecvError::Disconnected) => return Ok(()),
                request => due = due.or(request.ok()),
            }
            if due.take_if(|due| *due < time).is_some() {
                deliver(self.collect());
            }
            event.into_iter().for_each(|event| self.handle(time, event));
        }
    }

    fn collect(&mut self) -> Collected {
        Vec::from_iter(self.holders.keys().copied()).into_iter().for_each(|tid| self.retire(tid));
        for (tid, birth) in std::mem::take(&mut self.ended[0]) {
            let is_reused = self.key(tid) != (tid, birth);
            if is_reused {
                continue;
            }
            // A process outlives its main thread.
            if self.host.process(Pid(tid.0)).is_alive() {
                self.ended[1].push((tid, birth));
            } else {
                self.births.remove(&tid);
            }
        }
        self.ended.swap(0, 1);
        std::mem::take(&mut self.run_queues.collected)
    }

    /// Forgets the task that has the number `tid`, but for its last name.
    fn retire(&mut self, tid: Tid) {
        if let Some((task, _)) = self.holders.remove(&tid) {
            self.run_queues.collected.names.insert(self.key(tid), task.name().to_string_lossy().into_owned());
        }
    }

    fn key(&self, tid: Tid) -> TaskKey {
        (tid, self.births.get(&tid).copied().unwrap_or_default())
    }

    fn handle(&mut self, time: Timestamp, event: Event) {
        match event {
            Event::Switch { cpu, from, preempted, to, .. } => {
                let (from, to) = (self.identify(from), self.identify(to));
                self.run_queues.switch(time, Cpu(cpu), from, preempted, to);
            }
            Event::Wakeup { task, .. } => self.run_queues.wake(time, Tid(task.tid())),
            Event::Migrate { task, from, .. } => {
                let task = self.identify(task);
                self.run_queues.migrate(time, Cpu(from), task);
            }
            Event::Fork { parent, child, .. } if self.grain >= Grain::Process => {
                self.retire(Tid(child.tid()));
                self.births.insert(Tid(child.tid()), Birth((time.0 / 1_000_000) as u32));
                let [child, parent] = [child, parent].map(|task| task.pid().map(|pid| self.key(Tid(pid))));
                self.run_queues.collected.parents.extend(child.zip(parent));
            }
            Event::Exit { task, .. } if self.grain >= Grain::Process => {
                let key = self.key(Tid(task.tid()));
                self.ended[1].push(key);
            }
            Event::Lost { count, .. } => self.run_queues.lose(count),
            _ => {}
        }
    }

    fn identify(&mut self, task: Task) -> (Tid, OnCpu) {
        let tid = Tid(task.tid());
        if let Some((_, holder)) = self.holders.get(&tid).filter(|(known, _)| *known == task) {
            return (tid, holder.clone());
        }
        let holder = if task.is_idle() { OnCpu::Idle } else { OnCpu::Party(Arc::new(self.party(&task))) };
        self.holders.insert(tid, (task, holder.clone()));
        (tid, holder)
    }

    fn party(&self, task: &Task) -> Party {
        let (pid, name) = (Pid(task.pid().unwrap_or(task.tid())), task.name().to_string_lossy().into_owned());
        let process_name = || {
            (pid.0 != task.tid())
                .then(|| self.host.process(pid).thread_name(pid.main_thread()))
                .flatten()
                .unwrap_or(name.clone())
        };
        let named = |tid: Tid, name: String| SchedTask { tid, name, birth: self.key(tid).1 };
        Party {
            cgroup: task.cgroup().map_or(UNKNOWN_CGROUP, |path| path.as_os_str().as_bytes()).to_vec(),
            process: (self.grain >= Grain::Process).then(|| named(pid.main_thread(), process_name())),
            thread: (self.grain >= Grain::Thread).then(|| named(Tid(task.tid()), name)),
        }
    }
}
