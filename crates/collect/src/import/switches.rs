//! Each thread's time on and off a CPU, from the switch events of a perf.data file.
//!
//! No such event tells of a wake-up, so the wait for a CPU that follows one counts as blocked time. A thread is accounted
//! for from its first switch or sample, and after records were lost, from its next switch.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_perf::{Record, Switch, Task};
use stallscope_recording::{Spent, Thread, Times};
use stallscope_stacks::{Machine, Stacks};
use stallscope_types::{Tid, Timestamp};

/// Filters by time divide an account no finer than this.
const INTERVAL: Duration = Duration::from_millis(250);

struct Account {
    task: Task,
    seen: Timestamp,
    /// Its last switch; `None` if that is not known.
    state: Option<Switch>,
    has_ended: bool,
    since: Timestamp,
    spent: Spent,
}

impl Account {
    fn enter(&mut self, state: Option<Switch>, time: Timestamp, lost: Timestamp) {
        let wall = time.since(self.since).as_nanos() as u64;
        if let Some(last) = std::mem::replace(&mut self.state, state).filter(|_| lost <= self.since) {
            let part = |wanted| if last == wanted { wall } else { 0 };
            self.spent += Spent {
                wall,
                on_cpu: part(Switch::In),
                runnable: Some(part(Switch::Preempted)),
                ..Spent::default()
            };
        }
        self.since = self.since.max(time);
    }

    fn take(&mut self, machine: &mut impl Machine, stacks: &mut Stacks) -> Option<(Thread, Spent)> {
        let spent = Some(std::mem::take(&mut self.spent)).filter(|spent| spent.wall > 0)?;
        Some((stacks.describe_thread(machine, self.task, self.seen), spent))
    }
}

#[derive(Default)]
pub(super) struct Switches {
    accounts: FxHashMap<Tid, Account>,
    /// When the current interval began, and the threads that have ended in it.
    from: Option<Timestamp>,
    ended: Vec<(Thread, Spent)>,
    records: usize,
    /// When records were last lost.
    lost: Timestamp,
}

impl Switches {
    /// Whether a record of this `time` lies beyond the current interval. Each interval has an entry for every thread,
    /// so it lasts for as many records, and the accounts stay in proportion to the file.
    pub(super) fn is_due(&self, time: Timestamp) -> bool {
        self.from.is_some_and(|from| time.since(from) >= INTERVAL) && self.records >= self.accounts.len()
    }

    pub(super) fn follow(
        &mut self,
        machine: &mut impl Machine,
        stacks: &mut Stacks,
        time: Timestamp,
        record: &Record<'_>,
    ) {
        self.records += 1;
        let (task, state) = match *record {
            Record::Switch { task, direction, .. } => (task, direction),
            Record::Sample(ref sample) if !self.accounts.contains_key(&sample.task.tid) => {
                (sample.task, Switch::In)
            }
            Record::Fork { child, synthetic: false, .. } => {
                self.accounts.remove(&child.tid);
                return;
            }
            Record::Lost { .. } => {
                self.lost = time;
                return;
            }
            Record::Exit(task) => {
                if let Some(account) = self.accounts.get_mut(&task.tid) {
                    account.enter(None, time, self.lost);
                    account.has_ended = true;
                    self.ended.extend(account.take(machine, stacks));
                }
                return;
            }
            _ => return,
        };
        if task.tid == Tid(0) || task.tid == Task::UNKNOWN.tid {
            return;
        }
        self.from.get_or_insert(time);
        let new = || Account {
            task,
            seen: time,
            state: None,
            has_ended: false,
            since: time,
            spent: Spent::default(),
        };
        let account = self.accounts.entry(task.tid).or_insert_with(new);
        // A thread still leaves its CPU after its exit has been reported.
        if !account.has_ended {
            account.enter(Some(state), time, self.lost);
        }
    }

    /// Ends the current interval, and gives its accounts.
    pub(super) fn cut(
        &mut self,
        machine: &mut impl Machine,
        stacks: &mut Stacks,
        to: Timestamp,
    ) -> Option<Times<Thread>> {
        let from = self.from.replace(to)?;
        let mut threads = std::mem::take(&mut self.ended);
        self.records = 0;
        self.accounts.retain(|_, account| {
            if !account.has_ended {
                account.enter(account.state.filter(|_| self.lost <= account.since), to, self.lost);
                threads.extend(account.take(machine, stacks));
            }
            // Those that ended before this interval are not heard of again.
            !account.has_ended || account.since >= from
        });
        threads.sort_unstable_by_key(|(thread, _)| (thread.tid, thread.seen));
        let busy = threads.iter().map(|(_, spent)| spent.on_cpu).fold(0, u64::saturating_add);
        Some(Times { from, to, busy, steal: 0, threads })
    }
}
