//! What the threads of one sampling share.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use stallscope_perf::live::{self, Loss, Sampler};
use stallscope_types::Timestamp;

use super::family::Family;

#[derive(Default)]
pub(crate) struct Shared {
    pub(super) samples: AtomicU64,
    pub(super) lost: AtomicU64,
    /// When the target last mapped a file, as far as its records have been handled.
    pub(super) last_mapping: AtomicU64,
    /// When a runtime last named a sample from its process's memory.
    pub(super) last_late_read: AtomicU64,
    /// Whether a CPU has come back online, and has yet to be given an event for task records.
    pub(super) has_replugged_cpu: AtomicBool,
    /// The kernel's own count, once sampling has stopped.
    pub(super) total_loss: OnceLock<Loss>,
    /// When sampling stopped.
    pub(super) end: OnceLock<Timestamp>,
    family: Mutex<Family>,
    sampler: Mutex<Option<Sampler>>,
    unsampled: Mutex<Duration>,
}

impl Shared {
    /// The events, until sampling stops.
    pub(super) fn sampler(&self) -> MutexGuard<'_, Option<Sampler>> {
        self.sampler.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The processes that are sampled.
    pub(crate) fn family(&self) -> MutexGuard<'_, Family> {
        self.family.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How long new threads went without events, at most.
    pub(super) fn unsampled(&self) -> MutexGuard<'_, Duration> {
        self.unsampled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.end.get().is_some()
    }

    /// When sampling stopped, or now if it goes on.
    pub(super) fn sampled_until(&self) -> Timestamp {
        self.end.get().copied().unwrap_or_else(live::now)
    }
}
