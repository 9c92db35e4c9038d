//! The rings that BPF programs write to with `bpf_perf_event_output`.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use stallscope_types::{Cpu, Timestamp};

use super::drain::{Batch, Drain};
use super::ring_set::{RingSet, RingSpec};
use super::syscall::Subject;
use crate::Record;

/// A `bpf-output` event with a ring on each CPU. What a program writes arrives as [`Sample::raw`](crate::Sample::raw).
/// The rings also get a record of every fork and exit on the machine.
pub struct BpfOutput {
    drain: Drain,
    batch: Batch,
}

impl BpfOutput {
    /// Maps a ring of `ring_bytes`, which must be a power of two of pages, on each of `cpus`.
    pub fn open(cpus: &[Cpu], ring_bytes: usize) -> io::Result<Self> {
        let mut owner = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_BPF_OUTPUT.into(),
            sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_RAW).into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..perf_event_attr::default()
        };
        owner.set_use_clockid(1);
        owner.set_task(1);
        owner.set_sample_id_all(1);
        owner.__bindgen_anon_1.sample_period = 1;
        let mut rings = RingSet::new([owner])?;
        rings.map_per_cpu(cpus, RingSpec { owner, subject: Subject::Everything, bytes: ring_bytes }, None)?;
        Ok(Self { drain: Drain::new(rings, Vec::new()), batch: Batch::default() })
    }

    /// Each CPU's event, to be put in a map of type `BPF_MAP_TYPE_PERF_EVENT_ARRAY`.
    pub fn events(&self) -> impl Iterator<Item = (Cpu, BorrowedFd<'_>)> {
        self.drain.rings.cpus().iter().map(|rings| rings.cpu).zip(self.drain.rings.owners())
    }

    /// Passes the records up to `until` to `visit`, oldest first.
    pub fn read(&mut self, until: Timestamp, mut visit: impl FnMut(Timestamp, Record<'_>)) {
        self.drain.read(until, &mut self.batch);
        for (time, record) in self.batch.records(&self.drain.rings.decoder()) {
            record.into_iter().for_each(|record| visit(time, record));
        }
    }
}
