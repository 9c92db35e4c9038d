//! The kernel's accounting of each thread's time, from `stat` and `schedstat`.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use stallscope_types::{Address, Pid, Tid};

use crate::process::after_name;
use crate::{Host, Process, ReadError, read};

/// A thread's totals since it began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadClock {
    /// Its name.
    pub name: String,
    /// When it began, in whole ticks since boot. This tells it from a later thread with the same id.
    pub started: Duration,
    /// How long ago it began, which may be up to a tick too much.
    pub age: Duration,
    /// Whether it has ended, and only waits to be reaped.
    pub has_ended: bool,
    /// Whether it is on a CPU or waits for one.
    pub can_run: bool,
    /// Its time in user mode, in whole ticks.
    pub user: Duration,
    /// Its time in kernel mode, in whole ticks.
    pub kernel: Duration,
    /// What the scheduler has counted, if the kernel was built to.
    pub schedule: Option<Schedule>,
}

/// A process's totals in whole ticks, with those of its dead threads and of the children that it has reaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessClock {
    /// Its parent.
    pub parent: Pid,
    /// The time in user mode.
    pub user: Duration,
    /// The time in kernel mode.
    pub kernel: Duration,
}

/// What `schedstat` says of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Its time on a CPU.
    pub on_cpu: Duration,
    /// Its waits for a CPU, as far as they are over.
    pub runnable: Duration,
    /// How many timeslices it has run.
    pub timeslices: u64,
}

/// The totals of all CPUs since the machine started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MachineClock {
    /// The time in which they ran something.
    pub busy: Duration,
    /// The time in which they were ready to run, and the hypervisor ran something else.
    pub steal: Duration,
}

fn ticks(text: &str) -> Option<Duration> {
    let (count, per_second) = (text.parse::<u64>().ok()?, rustix::param::clock_ticks_per_second());
    Some(
        Duration::from_secs(count / per_second)
            + Duration::from_nanos(count % per_second * 1_000_000_000 / per_second),
    )
}

impl Host {
    /// Reads the totals of the CPUs.
    pub fn clock(&self) -> Option<MachineClock> {
        let stat = self.value::<String>("proc/stat")?;
        let columns: Vec<Duration> =
            stat.lines().next()?.split_whitespace().skip(1).map_while(ticks).collect();
        let [user, nice, system, _idle, _waiting, irq, softirq, steal, ..] = columns[..] else { return None };
        Some(MachineClock { busy: user + nice + system + irq + softirq, steal })
    }
}

impl Process {
    fn thread_file(&self, tid: Tid, name: &str) -> Result<Vec<u8>, ReadError> {
        read(self.directory.join(format!("task/{tid}/{name}")))
    }

    /// Reads the totals of one of its threads.
    pub fn clock(&self, tid: Tid) -> Option<ThreadClock> {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let clock = parse_stat(&String::from_utf8_lossy(&self.thread_file(tid, "stat").ok()?), uptime)?;
        Some(ThreadClock { schedule: self.schedule(tid), ..clock })
    }

    /// When one of its threads started, in clock ticks since boot.
    pub fn start_ticks(&self, tid: Tid) -> Option<u64> {
        after_name(&self.thread_file(tid, "stat").ok()?)?.get(19)?.parse().ok()
    }

    /// Reads its own totals.
    pub fn total_clock(&self) -> Option<ProcessClock> {
        let fields = self.stat_fields()?;
        let time = |own: usize| Some(ticks(fields.get(own)?)? + ticks(fields.get(own + 2)?)?);
        Some(ProcessClock { parent: Pid(fields.get(1)?.parse().ok()?), user: time(11)?, kernel: time(12)? })
    }

    /// Reads what the scheduler has counted for one of its threads.
    pub fn schedule(&self, tid: Tid) -> Option<Schedule> {
        let text = String::from_utf8(self.thread_file(tid, "schedstat").ok()?).ok()?;
        let [on_cpu, runnable, timeslices] =
            text.split_whitespace().map_while(|number| number.parse().ok()).collect::<Vec<u64>>()[..]
        else {
            return None;
        };
        Some(Schedule {
            on_cpu: Duration::from_nanos(on_cpu),
            runnable: Duration::from_nanos(runnable),
            timeslices,
        })
    }

    /// The stack pointer and the instruction pointer of a thread, unless it runs. This needs ptrace access.
    pub fn blocked_at(&self, tid: Tid) -> Result<Option<[Address; 2]>, ReadError> {
        let text = String::from_utf8_lossy(&self.thread_file(tid, "syscall")?).into_owned();
        let mut from_end = text.split_whitespace().rev().map(|word| {
            u64::from_str_radix(word.strip_prefix("0x")?, 16).ok().filter(|word| *word != 0).map(Address)
        });
        let (instruction, stack) = (from_end.next().flatten(), from_end.next().flatten());
        Ok(stack.zip(instruction).map(Into::into))
    }

    /// Fills `buffer` from its memory, as far as that is mapped, and returns how far. This needs ptrace access.
    pub fn read_memory(&self, address: Address, buffer: &mut [u8]) -> std::io::Result<usize> {
        std::fs::File::open(self.live_directory().ok_or(std::io::ErrorKind::NotFound)?.join("mem"))?
            .read_at(buffer, address.0)
    }
}

fn parse_stat(stat: &str, uptime: Duration) -> Option<ThreadClock> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    Some(ThreadClock {
        name: name.to_owned(),
        started: ticks(fields.get(19)?)?,
        age: uptime.saturating_sub(ticks(fields.get(19)?)?),
        has_ended: matches!(fields[0], "Z" | "X"),
        can_run: fields[0] == "R",
        user: ticks(fields[11])?,
        kernel: ticks(fields[12])?,
        schedule: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let stat = "7 (a) Z 1 (b) S 1 7 7 0 -1 4194560 90 0 0 0 250 50 0 0 20 0 1 0 1000 2580480 224";
        let clock = parse_stat(stat, Duration::from_secs(12)).unwrap();
        assert_eq!((clock.name.as_str(), clock.has_ended), ("a) Z 1 (b", false));
        assert_eq!([clock.user, clock.kernel, clock.age].map(|time| time.as_millis()), [2500, 500, 2000]);
    }
}
