//! The running machine, as the pipeline sees it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use stallscope_binaries::Binary;
use stallscope_binaries::find::{Finder, LiveFile};
use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::Kernel;
use stallscope_host::{FileKey, Host, LoadedModule, MapsEntry, Process};
use stallscope_perf::tracepoint::{self, Field};
use stallscope_perf::{Decoder, FileIdentity, Task, live};
use stallscope_recording::{Event, Rate};
use stallscope_types::{Address, BuildId, KernelText, Pid, Tid, Timestamp};

use super::plan::{Plan, SWITCH_GUARD, SWITCH_SAMPLER};
use crate::perf_data::describe_event;
use crate::pipeline::{CounterRole, KernelSnapshot, Mapped, Snapshot, World};

const MODULE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Live {
    finder: Arc<Finder>,
    /// Each event; `None` for those that only show switches between threads.
    events: Vec<Option<Event>>,
    fields: Vec<Vec<Field>>,
    decoder: Arc<RwLock<Decoder>>,
    follows_threads: bool,
    covers_every_cpu: bool,
    kernel: Arc<Kernel>,
    modules: Vec<LoadedModule>,
    modules_checked: Option<Instant>,
    trusts_proc: bool,
    collects_accesses: bool,
}

impl Live {
    pub(super) fn new(
        finder: Arc<Finder>,
        plan: &Plan,
        decoder: Arc<RwLock<Decoder>>,
        follows_threads: bool,
    ) -> Self {
        let formats = decoder.read().unwrap_or_else(PoisonError::into_inner).events().to_vec();
        let collects_accesses = plan.memory.is_some();
        let members =
            plan.groups.iter().flatten().zip(&formats).zip(&plan.frequencies).filter(|_| !collects_accesses);
        let events = members
            .map(|((event, format), frequency)| {
                let described = describe_event(event.name.clone(), format);
                let rate = frequency.map_or(described.rate, Rate::Frequency);
                (![SWITCH_GUARD, SWITCH_SAMPLER].contains(&event.name.as_str()))
                    .then_some(Event { rate, ..described })
            })
            .collect();
        let host = finder.host();
        let format_of = |event: &stallscope_perf::event::Event| {
            let mut parts = event.tracepoint().map(|_| event.name.split([':', '/', '#']))?;
            host.tracefs()?.format(parts.next()?, parts.next()?)
        };
        let fields = plan
            .groups
            .iter()
            .flatten()
            .map(|event| tracepoint::fields(&format_of(event).unwrap_or_default()));
        let fields = fields.collect();
        let (modules, trusts_proc) = (host.kernel_modules(), host.proc_matches_our_pids());
        let kernel = Arc::new(if plan.support.capabilities.kernel && !collects_accesses {
            Kernel::running(host)
        } else {
            Kernel::unsampled()
        });
        Self {
            finder,
            events,
            fields,
            decoder,
            follows_threads,
            covers_every_cpu: plan.covers_every_cpu(),
            kernel,
            modules,
            modules_checked: None,
            trusts_proc,
            collects_accesses,
        }
    }

    pub(super) fn event_count(&self) -> usize {
        self.events.len()
    }

    pub(super) fn host(&self) -> &Host {
        self.finder.host()
    }

    pub(super) fn process(&self, pid: Pid) -> Option<Process> {
        self.trusts_proc.then(|| self.host().process(pid))
    }

    pub(super) fn threads(&self, pid: Pid) -> Option<Vec<Tid>> {
        self.process(pid)?.threads().ok()
    }

    /// Anonymous code that touches a file's mapping, and lies where that file's code belongs, is
    /// that code on huge pages.
    fn moved_code(&mut self, pid: Pid, entry: &MapsEntry, all: &[MapsEntry]) -> Option<Mapped> {
        let touching = all.iter().filter(|other| other.end == entry.start || other.start == entry.end);
        touching
            .map(|other| mapped(pid, other))
            .filter(|other| !other.is_anonymous() && !other.is_vdso())
            .find_map(|other| {
                let offset = self.open(&other, Timestamp::default()).code_at(
                    entry.start,
                    other.start,
                    other.offset,
                )?;
                Some(Mapped { start: entry.start, end: entry.end, offset, ..other })
            })
    }
}

fn mapped(pid: Pid, entry: &MapsEntry) -> Mapped {
    let FileKey { major, minor, inode } = entry.file;
    let identity =
        if inode == 0 { FileIdentity::Unknown } else { FileIdentity::Inode { major, minor, inode } };
    Mapped {
        shared: entry.shared,
        ..Mapped::new(pid, entry.start..entry.end, entry.offset, identity, &entry.path)
    }
}

impl World for Live {
    const IS_LIVE: bool = true;

    fn machine(&self) -> Option<&str> {
        Some(std::env::consts::ARCH)
    }

    fn event(&self, index: usize) -> Option<Event> {
        self.events.get(index)?.clone()
    }

    fn tracepoint_fields(&self, index: usize) -> &[Field] {
        self.fields.get(index).map_or(&[], Vec::as_slice)
    }

    fn follows_threads(&self) -> Option<bool> {
        // A thread's event is also enabled on the cores that lack it, and that time is not to be made up for.
        (self.covers_every_cpu || !self.follows_threads).then_some(self.follows_threads)
    }

    fn gives_accesses(&self, _: usize) -> bool {
        self.collects_accesses
    }

    fn counter(&self, id: u64) -> Option<CounterRole> {
        // Only this thread ever waits to write, so reading while its caller reads cannot block.
        let index = self.decoder.read().unwrap_or_else(PoisonError::into_inner).event_of(id)?;
        Some(CounterRole {
            event: self.events.get(index)?.as_ref().map(|_| index),
            is_per_thread: self.follows_threads,
        })
    }

    fn open(&mut self, mapped: &Mapped, _time: Timestamp) -> Binary {
        if mapped.is_vdso() {
            return self.finder.vdso();
        }
        let (build_id, inode) = match mapped.identity {
            FileIdentity::Build(ref id) => (Some(id), None),
            FileIdentity::Inode { major, minor, inode } => (None, Some(FileKey { major, minor, inode })),
            FileIdentity::Unknown => (None, None),
        };
        self.finder.live(LiveFile {
            process: self.process(mapped.pid).as_ref(),
            path: &mapped.path,
            build_id,
            inode,
            start: mapped.start,
            end: mapped.end,
            offset: mapped.offset,
            mapped_at: mapped.time.and_then(|time| SystemTime::now().checked_sub(live::now().since(time))),
        })
    }

    fn jit(&mut self, pid: Pid) -> (JitSymbols, Pid) {
        let Some(process) = self.process(pid) else {
            return (JitSymbols::recorded(&self.finder, pid, None), pid);
        };
        let inner_pid = process.status().map_or(pid, |status| status.inner_pid);
        (JitSymbols::live(&process, inner_pid), inner_pid)
    }

    fn add_jit_dump(&mut self, symbols: &mut JitSymbols, path: &Path) {
        symbols.add_dump(&self.finder, path, true);
    }

    fn kernel(&mut self, _: Option<&KernelText>, _: Option<&BuildId>) -> (Arc<Kernel>, Option<BuildId>) {
        (Arc::clone(&self.kernel), self.host().kernel_build_id())
    }

    fn read_code(&mut self, pid: Pid, address: Address, bytes: &mut [u8]) -> Option<()> {
        File::open(self.process(pid)?.live_directory()?.join("mem"))
            .ok()?
            .read_exact_at(bytes, address.0)
            .ok()
    }

    fn kernel_changes(&mut self) -> Option<KernelSnapshot> {
        if self.modules_checked.is_some_and(|checked| checked.elapsed() < MODULE_CHECK_INTERVAL) {
            return None;
        }
        let is_first = self.modules_checked.replace(Instant::now()).is_none();
        let modules = self.host().kernel_modules();
        if modules != self.modules {
            (self.kernel, self.modules) = (Arc::new(Kernel::running(self.host())), modules);
        } else if !is_first {
            return None;
        }
        Some(KernelSnapshot { symbols: Arc::clone(&self.kernel), modules: self.modules.clone() })
    }

    fn snapshot(&mut self, pid: Pid) -> Option<Snapshot> {
        let process = self.process(pid)?;
        let threads = process
            .threads()
            .ok()?
            .into_iter()
            .filter_map(|tid| Some((tid, process.thread_name(tid)?)))
            .collect();
        let entries = process.maps().ok().filter(|entries| !entries.is_empty())?;
        let mappings =
            entries.iter().filter(|entry| entry.executable).map(|entry| match mapped(pid, entry) {
                anonymous if anonymous.is_anonymous() => {
                    self.moved_code(pid, entry, &entries).unwrap_or(anonymous)
                }
                file => file,
            });
        let mappings = mappings.collect();
        let data =
            entries.iter().filter(|_| self.collects_accesses).map(|entry| mapped(pid, entry)).collect();
        Some(Snapshot { threads, mappings, data })
    }

    fn thread_name(&mut self, task: Task) -> Option<String> {
        self.process(task.pid)?.thread_name(task.tid)
    }
}
