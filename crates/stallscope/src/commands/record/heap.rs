//! The options for sampling allocations.

use stallscope_collect::heap::{DEFAULT_BUDGET, Options};
use stallscope_session::Target;

use crate::args::{UsageError, values};

const LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_heap_layer.so"));

#[derive(clap::Args)]
pub(super) struct HeapArgs {
    /// Also sample allocations, to see what grows and what churns
    #[arg(long, conflicts_with = "input")]
    pub(super) heap: bool,

    /// With --heap and -p, the percent of one CPU that probes on the allocator may take [default: 20]
    #[arg(long, value_name = "PERCENT", value_parser = values::positive_percent, requires = "heap")]
    heap_budget: Option<f64>,
}

impl HeapArgs {
    pub(super) fn check(&self, target: &Target) -> Result<(), UsageError> {
        match self.heap && target.is_system_wide() {
            true => Err(UsageError("--heap needs to know the program; use it with -p PID or -- COMMAND")),
            false => Ok(()),
        }
    }

    /// `has_memory_pass` says whether blocks are to be told by their addresses.
    pub(super) fn options(&self, has_memory_pass: bool) -> Option<Options> {
        let budget = self.heap_budget.unwrap_or(DEFAULT_BUDGET);
        self.heap.then_some(Options { library: LAYER, budget, seeks_rare_sites: has_memory_pass })
    }
}
