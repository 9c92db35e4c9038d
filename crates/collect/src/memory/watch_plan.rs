//! What one burst of watchpoints or breakpoints is to watch.

use stallscope_perf::live::Trap;
use stallscope_types::{Address, Pid, Tid};

pub(super) const MAX_THREADS: usize = 48;

pub(super) struct WatchPlan {
    pub(super) pid: Pid,
    /// The threads that were seen there.
    pub(super) threads: Vec<Tid>,
    pub(super) trap: Trap,
    pub(super) addresses: Vec<Address>,
    /// After how many hits each is switched off.
    pub(super) hits: u16,
}
