//! Processes and their threads.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::param::page_size;
use stallscope_types::{Pid, Tid};

use crate::{Host, MapsEntry, ReadError, maps, numbered_entries, read};

/// A process's directory in `/proc`. The process may be gone by the time it is read.
#[derive(Clone, Debug)]
pub struct Process {
    pid: Pid,
    pub(crate) directory: PathBuf,
}

/// What `/proc/PID/status` says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The process, which differs from the number asked for if that was a thread id.
    pub pid: Pid,
    /// The number by which the process knows itself, in its own pid namespace.
    pub inner_pid: Pid,
    /// The same for the thread that was asked for.
    pub inner_tid: Tid,
    /// Its parent.
    pub parent: Pid,
    /// Its effective user.
    pub uid: u32,
    /// Whether any of its threads still runs.
    pub alive: bool,
    ignored_signals: u64,
    pub(crate) capabilities: u64,
    pub(crate) seccomp_filter: bool,
}

impl Status {
    /// Whether it ignores `signal`, as it does SIGHUP under nohup.
    pub fn ignores(&self, signal: i32) -> bool {
        (1..=64).contains(&signal) && self.ignored_signals >> (signal - 1) & 1 != 0
    }
}

impl Host {
    /// The process numbered `pid`.
    pub fn process(&self, pid: Pid) -> Process {
        Process { pid, directory: self.path(format!("proc/{pid}")) }
    }

    /// This program's own process.
    pub fn own_process(&self) -> Process {
        Process { pid: Pid(std::process::id()), directory: self.path("proc/self") }
    }

    /// Whether `/proc` numbers processes as our system calls do. It does not after `unshare --pid`
    /// or `nsenter --pid` without a new mount, and each pid would then refer to an unrelated process.
    pub fn proc_matches_our_pids(&self) -> bool {
        let own = self.own_process();
        own.status().is_ok_and(|status| status.pid == own.pid)
    }

    /// The inode of our pid namespace, or `None` for the initial one.
    pub fn pid_namespace(&self) -> Result<Option<u32>, ReadError> {
        const INITIAL: u64 = 0xefff_fffc;
        let path = self.path("proc/self/ns/pid");
        match std::fs::metadata(&path) {
            Ok(namespace) => Ok((namespace.ino() != INITIAL).then_some(namespace.ino() as u32)),
            // The kernel was built without them.
            Err(_) if self.path("proc/self/ns").exists() => Ok(None),
            Err(cause) => Err(ReadError { path, cause }),
        }
    }

    /// Every process.
    pub fn processes(&self) -> Result<Vec<Pid>, ReadError> {
        Ok(numbered_entries(self.path("proc"))?.into_iter().map(Pid).collect())
    }

    /// How many threads the machine has; zero if it does not say.
    pub fn thread_count(&self) -> usize {
        let load = self.value::<String>("proc/loadavg").unwrap_or_default();
        load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// `roots`, followed by their children, their children's children and so on.
    pub fn with_descendants(&self, roots: &[Pid]) -> Result<Vec<Pid>, ReadError> {
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        for pid in self.processes()?.into_iter().filter(|pid| !roots.contains(pid)) {
            if let Ok(status) = self.process(pid).status() {
                children.entry(status.parent).or_default().push(pid);
            }
        }
        let mut family = roots.to_vec();
        let mut next = 0;
        while let Some(pid) = family.get(next) {
            family.extend(children.remove(pid).unwrap_or_default());
            next += 1;
        }
        Ok(family)
    }
}

impl Process {
    /// Its identity and state.
    pub fn status(&self) -> Result<Status, ReadError> {
        let path = self.directory.join("status");
        parse_status(&String::from_utf8_lossy(&read(path.clone())?))
            .ok_or_else(|| ReadError { path, cause: io::Error::other("it lacks the usual fields") })
    }

    /// Whether any of its threads has yet to exit.
    pub fn is_alive(&self) -> bool {
        // This is polled, and the link costs far less than the status. But a living process may lack or hide it.
        has_memory(&self.directory) || self.status().is_ok_and(|status| status.alive)
    }

    /// Its threads.
    pub fn threads(&self) -> Result<Vec<Tid>, ReadError> {
        Ok(numbered_entries(self.directory.join("task"))?.into_iter().map(Tid).collect())
    }

    /// The name of one of its threads.
    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        let name = std::fs::read(self.directory.join(format!("task/{tid}/comm"))).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
    }

    /// A directory in which `maps`, `exe`, `root`, `mem` and `map_files` still work.
    ///
    /// Those of the process go empty when its main thread exits, but each thread has a hidden
    /// directory of its own in `/proc`.
    pub fn live_directory(&self) -> Option<PathBuf> {
        if has_memory(&self.directory) {
            return Some(self.directory.clone());
        }
        let threads = self.threads().ok()?.into_iter();
        threads.map(|tid| self.directory.with_file_name(tid.to_string())).find(|thread| has_memory(thread))
    }

    /// A thread that still has its memory: the main one, unless that has exited.
    pub fn live_thread(&self) -> Option<Tid> {
        self.live_directory()?.file_name()?.to_str()?.parse().ok().map(Tid)
    }

    /// Its mappings, in order of address. A kernel thread has none.
    pub fn maps(&self) -> Result<Vec<MapsEntry>, ReadError> {
        let directory = self.live_directory().unwrap_or_else(|| self.directory.clone());
        Ok(maps::parse(&read(directory.join("maps"))?))
    }

    /// A moment just before it started.
    pub fn start_time(&self) -> Option<SystemTime> {
        // File times come from a coarser clock than the one that this is worked out from.
        const MARGIN: Duration = Duration::from_secs(1);
        let ticks: u64 = self.stat_fields()?.get(19)?.parse().ok()?;
        let since_boot = Duration::from_secs(ticks / rustix::param::clock_ticks_per_second());
        let uptime = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
        SystemTime::now().checked_sub(uptime.saturating_sub(since_boot) + MARGIN)
    }

    /// The status that `wait` will give, if it has ended and has yet to be reaped.
    pub fn wait_status(&self) -> Option<i32> {
        self.stat_fields()
            .filter(|fields| fields.first().is_some_and(|state| state == "Z"))?
            .get(49)?
            .parse()
            .ok()
    }

    /// The fields of its `stat` that follow its name, the first of which is its state.
    pub(crate) fn stat_fields(&self) -> Option<Vec<String>> {
        after_name(&std::fs::read(self.directory.join("stat")).ok()?)
    }

    /// The bytes of memory that it holds and that no file backs.
    pub fn anonymous_memory(&self) -> Option<u64> {
        self.memory("RssAnon")
    }

    /// The bytes of mapped files that it has in memory.
    pub fn file_memory(&self) -> Option<u64> {
        self.memory("RssFile")
    }

    /// The bytes that it has in memory: the anonymous ones, and those of files and shared memory. Reading this takes no lock
    /// of the process's. `None` if it has no memory, as a kernel thread.
    pub fn resident_set(&self) -> Option<[u64; 2]> {
        let read = |directory: &Path| {
            let text = std::fs::read_to_string(directory.join("statm")).ok()?;
            let mut bytes =
                text.split(' ').skip(1).map(|pages| Some(pages.parse::<u64>().ok()? * page_size() as u64));
            let (all, shared) = (bytes.next()??, bytes.next()??);
            (all > 0).then_some([all.saturating_sub(shared), shared])
        };
        read(&self.directory).or_else(|| read(&self.live_directory()?))
    }

    /// The most bytes that its current program has had in memory.
    pub fn peak_memory(&self) -> Option<u64> {
        self.memory("VmHWM")
    }

    /// Its arguments, each with its zero byte.
    pub fn arguments(&self) -> Option<Vec<u8>> {
        std::fs::read(self.directory.join("cmdline")).ok()
    }

    fn memory(&self, key: &str) -> Option<u64> {
        let status = std::fs::read(self.directory.join("status")).ok()?;
        Some(fields(&String::from_utf8_lossy(&status), key).next()?.parse::<u64>().ok()? * 1024)
    }
}

fn fields<'a>(status: &'a str, key: &str) -> std::str::SplitWhitespace<'a> {
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    value.unwrap_or_default().split_whitespace()
}

/// The fields of a `stat` file that follow the name, which may itself hold spaces and parentheses.
pub(crate) fn after_name(stat: &[u8]) -> Option<Vec<String>> {
    let rest = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next()?);
    Some(rest.split_whitespace().map(str::to_owned).collect())
}

/// Whether the thread with this `directory` still has its memory, and lets us see that.
fn has_memory(directory: &Path) -> bool {
    directory.join("exe").read_link().is_ok()
}

fn parse_status(status: &str) -> Option<Status> {
    let number = |key: &str, index: usize| fields(status, key).nth(index)?.parse::<u32>().ok();
    let pid = Pid(number("Tgid", 0)?);
    // A main thread that has exited stays a zombie, and is counted, while the others run on.
    let main_thread_ended = matches!(fields(status, "State").next()?, "Z" | "X");
    Some(Status {
        pid,
        inner_pid: fields(status, "NStgid").last().and_then(|inner| inner.parse().ok()).map_or(pid, Pid),
        inner_tid: Tid(fields(status, "NSpid")
            .last()
            .and_then(|inner| inner.parse().ok())
            .or(number("Pid", 0))
            .unwrap_or(pid.0)),
        parent: Pid(number("PPid", 0)?),
        uid: number("Uid", 1)?,
        alive: !main_thread_ended || number("Threads", 0)? > 1,
        capabilities: u64::from_str_radix(fields(status, "CapEff").next()?, 16).ok()?,
        ignored_signals: fields(status, "SigIgn")
            .next()
            .and_then(|mask| u64::from_str_radix(mask, 16).ok())
            .unwrap_or(0),
        seccomp_filter: number("Seccomp", 0) == Some(2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake;

    fn status(pid: u32, parent: u32, state: &str, threads: u32) -> String {
        format!(
            "Name:\tx\nState:\t{state}\nTgid:\t{pid}\nPPid:\t{parent}\nUid:\t5\t7\t7\t7\n\
             NStgid:\t{pid}\t1\nThreads:\t{threads}\nCapEff:\t0000000000000000\n"
        )
    }

    #[test]
    fn a_process_outlives_its_main_thread() {
        let alive = |state, threads| parse_status(&status(9, 1, state, threads)).unwrap().alive;
        assert!(alive("S (sleeping)", 1));
        assert!(alive("Z (zombie)", 2));
        assert!(!alive("Z (zombie)", 1));
    }

    #[test]
    fn a_process_without_a_program_is_alive_by_its_status() {
        let (_root, host) =
            fake(&[("proc/2/status", &status(2, 0, "S", 1)), ("proc/9/status", &status(9, 1, "Z", 1))]);
        assert_eq!([2, 9, 10].map(|pid| host.process(Pid(pid)).is_alive()), [true, false, false]);
    }

    #[test]
    fn the_inner_pid_and_the_effective_user_are_read() {
        let parsed = parse_status(&status(900, 1, "R", 1)).unwrap();
        assert_eq!((parsed.pid, parsed.inner_pid, parsed.uid), (Pid(900), Pid(1), 7));
    }

    #[test]
    fn descendants_are_listed_once() {
        let (_root, host) = fake(&[
            ("proc/10/status", &status(10, 1, "S", 1)),
            ("proc/11/status", &status(11, 10, "S", 1)),
            ("proc/5/status", &status(5, 11, "S", 1)),
            ("proc/20/status", &status(20, 1, "S", 1)),
        ]);
        assert_eq!(host.with_descendants(&[Pid(10), Pid(11)]).unwrap(), [Pid(10), Pid(11), Pid(5)]);
    }
}
