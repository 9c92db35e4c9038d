use stallscope_recording::{Grain, SchedSource};

/// How finely waits are summed.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum By {
    Cgroup,
    Process,
    Thread,
}

impl From<By> for Grain {
    fn from(by: By) -> Self {
        match by {
            By::Cgroup => Self::Cgroup,
            By::Process => Self::Process,
            By::Thread => Self::Thread,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SourceArg {
    /// Summed in the kernel; needs BTF
    Bpf,
    /// From perf events, at a higher cost
    Tracepoints,
    /// Only totals, from /proc; needs no privileges
    Schedstat,
}

#[derive(clap::Args)]
pub(crate) struct SchedSourceArgs {
    /// Where waits for a CPU come from [default: the best that works]
    #[arg(long, value_name = "SOURCE", value_enum)]
    sched_source: Option<SourceArg>,
}

impl SchedSourceArgs {
    pub(crate) fn wanted(&self) -> Option<SchedSource> {
        self.sched_source.map(|source| match source {
            SourceArg::Bpf => SchedSource::Bpf,
            SourceArg::Tracepoints => SchedSource::Tracepoints,
            SourceArg::Schedstat => SchedSource::Schedstat,
        })
    }
}
