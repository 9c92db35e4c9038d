//! perf's flags for call graphs, which people type from habit.

#[derive(clap::Args, Default)]
pub(crate) struct CallGraphArgs {
    #[arg(short = 'g', hide = true)]
    wanted: bool,

    #[arg(long = "call-graph", value_name = "MODE", hide = true)]
    mode: Option<String>,
}

impl CallGraphArgs {
    /// Says, if either was given, that it changes nothing.
    pub(crate) fn answer(&self) {
        if self.wanted || self.mode.is_some() {
            let flag = if self.wanted { "-g" } else { "--call-graph" };
            crate::terminal::note(&format!(
                "{flag} is not needed: `stallscope record` always records stacks, and `report -t tree` shows them."
            ));
        }
    }
}
