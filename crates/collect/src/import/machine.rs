//! The machine and the events that a perf.data file describes.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stallscope_binaries::Binary;
use stallscope_binaries::find::{Finder, RecordedFile};
use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::{Kernel, ModuleFile, RecordedKernel};
use stallscope_host::FileKey;
use stallscope_perf::file::Description;
use stallscope_perf::tracepoint::Field;
use stallscope_perf::{EventFormat, FileIdentity, live};
use stallscope_recording::Event;
use stallscope_stacks::{Machine, Mapped};
use stallscope_types::{BuildId, KernelText, Pid, Timestamp};

use crate::cpu::{CounterRole, EventInfo};
use crate::events::describe_event;

/// How far perf's clock may have drifted from the one that we can read.
const CLOCK_DRIFT: Duration = Duration::from_secs(2);

/// The machine that a file describes.
pub(super) struct RecordedMachine<'a> {
    pub(super) description: &'a Description,
    pub(super) finder: &'a Arc<Finder>,
    pub(super) written: SystemTime,
}

impl RecordedMachine<'_> {
    /// A file that was cut short does not name its machine.
    fn may_be_this_machine(&self) -> bool {
        self.description.hostname.is_none() || self.description.hostname == self.finder.host().hostname()
    }

    /// The latest that `time` can have been, if the recording was made on this machine.
    fn latest_wall_time(&self, time: Timestamp) -> SystemTime {
        let if_this_boot =
            SystemTime::now().checked_sub(live::now().since(time)).map(|time| time + CLOCK_DRIFT);
        if_this_boot.filter(|_| time.0 != 0).map_or(self.written, |time| time.min(self.written))
    }
}

impl Machine for RecordedMachine<'_> {
    const IS_LIVE: bool = false;

    fn arch(&self) -> Option<&str> {
        self.description.machine.as_deref()
    }

    fn has_unwound_chains(&self) -> bool {
        self.description.has_unwound_chains()
    }

    fn open(&mut self, mapped: &Mapped, time: Timestamp) -> Binary {
        let (mut build_id, mut inode) = (self.description.build_id(&mapped.path), None);
        match mapped.identity {
            FileIdentity::Build(ref id) => build_id = Some(id),
            FileIdentity::Inode { major, minor, inode: number } if self.may_be_this_machine() => {
                inode = Some((FileKey { major, minor, inode: number }, self.latest_wall_time(time)));
            }
            _ => {}
        }
        let same_kernel = self.may_be_this_machine()
            && self.description.kernel_release == self.finder.host().kernel_release();
        if mapped.is_vdso() && build_id.is_none() && same_kernel {
            return self.finder.vdso();
        }
        self.finder.recorded(RecordedFile {
            path: &mapped.path,
            build_id,
            inode,
            segments: &[],
            mapped_from: mapped.offset,
        })
    }

    fn jit(&mut self, pid: Pid) -> (JitSymbols, Pid) {
        let is_this_machine = self.description.hostname.is_some() && self.may_be_this_machine();
        (JitSymbols::recorded(self.finder, pid, is_this_machine.then_some(self.written)), pid)
    }

    fn add_jit_dump(&mut self, symbols: &mut JitSymbols, path: &Path) {
        symbols.add_dump(
            self.finder,
            path,
            self.description.decoder().events().iter().all(EventFormat::uses_monotonic_clock),
        );
    }

    fn kernel(
        &mut self,
        text: Option<&KernelText>,
        build_id: Option<&BuildId>,
    ) -> (Arc<Kernel>, Option<BuildId>) {
        let Description { kernel_release, hostname, .. } = self.description;
        let build_id = build_id.or_else(|| self.description.build_id(Path::new("[kernel.kallsyms]")));
        let recorded = RecordedKernel {
            text,
            build_id,
            release: kernel_release.as_deref(),
            hostname: hostname.as_deref(),
        };
        (Arc::new(Kernel::recorded(self.finder, recorded)), build_id.cloned())
    }

    fn kernel_module(&mut self, name: &str, path: &Path, build_id: Option<&BuildId>) -> Option<ModuleFile> {
        Some(ModuleFile::find(self.finder, name, path, build_id.or_else(|| self.description.build_id(path))))
    }
}

impl EventInfo for Description {
    fn event(&self, index: usize) -> Option<Event> {
        Description::event(self, index).map(|(name, format)| describe_event(name, format))
    }

    fn tracepoint_fields(&self, index: usize) -> &[Field] {
        Description::tracepoint_fields(self, index)
    }

    fn counter(&self, id: u64) -> Option<CounterRole> {
        let decoder = self.decoder();
        let index = decoder.event_of(id)?;
        Some(CounterRole { event: Some(index), is_per_thread: decoder.events().get(index)?.is_inherited() })
    }
}
