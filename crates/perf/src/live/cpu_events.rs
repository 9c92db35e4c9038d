//! Events that belong to CPUs and not to threads, for a BPF program to take the samples of.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::Errno;
use stallscope_types::Cpu;

use super::attr::{Capabilities, Sampling, sampling_member_of};
use super::syscall::{self, Subject};
use crate::event::Group;

/// A CPU, and the ring that gets the records of its events. Those only say that an event was throttled.
#[derive(Clone, Copy)]
pub struct CpuRing {
    /// The CPU.
    pub cpu: Cpu,
    pub(super) descriptor: RawFd,
}

/// One event on one CPU.
pub struct CpuEvent {
    /// The CPU.
    pub cpu: Cpu,
    /// Its index, counted through all groups.
    pub index: usize,
    /// Whether it overflows, and does not only count.
    pub samples: bool,
    leads: bool,
    descriptor: OwnedFd,
}

/// Groups of events on each CPU. Dropping this closes them.
pub struct CpuEvents(Vec<CpuEvent>);

impl AsFd for CpuEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Whether an event could not be opened because its CPU is offline.
pub(super) fn is_offline(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::NODEV)
}

impl CpuEvents {
    /// Opens `groups`, disabled, on the CPUs that are online. Given the directory of a `cgroup`, they run only while one of its tasks does.
    pub fn open(
        capabilities: Capabilities,
        (groups, sampling): (&[Group], Sampling),
        rings: &[CpuRing],
        cgroup: Option<&OwnedFd>,
    ) -> io::Result<Self> {
        let subject = cgroup.map_or(Subject::Everything, |directory| Subject::Cgroup(directory.as_raw_fd()));
        let mut events: Vec<CpuEvent> = Vec::new();
        'cpus: for &CpuRing { cpu, descriptor: ring } in rings {
            let mut first_index = 0;
            for group in groups {
                let (leader, reader) = (events.len(), sampling_member_of(group));
                let exists = group.first().is_some_and(|leader| leader.on(cpu).is_some());
                let members = group.iter().enumerate().filter(|_| exists);
                for (member, encoding) in members.filter_map(|(member, event)| Some((member, event.on(cpu)?)))
                {
                    let attr = capabilities.program_attr(group, member, encoding, sampling);
                    let descriptor =
                        match syscall::open(attr, subject, Some(cpu), events.get(leader).map(AsFd::as_fd)) {
                            Err(error) if is_offline(&error) => continue 'cpus,
                            opened => opened?,
                        };
                    syscall::redirect(descriptor.as_fd(), ring)?;
                    let samples = reader.is_none_or(|reader| reader == member);
                    events.push(CpuEvent {
                        cpu,
                        index: first_index + member,
                        samples,
                        leads: member == 0,
                        descriptor,
                    });
                }
                first_index += group.len();
            }
        }
        if events.is_empty() && !groups.is_empty() { Err(Errno::NODEV.into()) } else { Ok(Self(events)) }
    }

    /// All of them, by CPU and then by index.
    pub fn iter(&self) -> impl Iterator<Item = &CpuEvent> {
        self.0.iter()
    }

    /// Starts or stops those on the `chosen` CPUs.
    pub fn set_enabled(&self, chosen: impl Fn(Cpu) -> bool, enabled: bool) -> io::Result<()> {
        let mut leaders = self.0.iter().filter(|event| event.leads && chosen(event.cpu));
        leaders.try_for_each(|event| syscall::set_enabled(event.as_fd(), enabled))
    }
}
