use anyhow::ensure;
use serde_json::Value;
use stallscope_present::{csv, json};

use crate::terminal;

/// The two forms of a result for programs.
#[derive(clap::Args, Default)]
pub(crate) struct DataArgs {
    /// Print one JSON object, with every row and whole names
    #[arg(long)]
    json: bool,

    /// Print the main table as CSV, likewise
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    /// With --csv, another list of the JSON, as in `findings` or `lines.accesses`
    #[arg(long, value_name = "KEY", requires = "csv")]
    table: Option<String>,
}

impl DataArgs {
    pub(crate) fn is_wanted(&self) -> bool {
        self.json || self.csv
    }

    /// `main` is the key of the list that CSV has by default.
    pub(crate) fn print(&self, value: &Value, main: &str) -> anyhow::Result<()> {
        if self.json {
            return terminal::print(false, |out| json::write(out, value));
        } else if let Some(reason) = value["reason"].as_str() {
            terminal::note(reason);
            return Ok(());
        }
        if let Some(name) = self.table.as_ref().filter(|name| *name != main) {
            let known = csv::tables(value);
            ensure!(
                known.contains(name),
                "there is no table `{name}` here; give --table one of {}",
                known.join(", ")
            );
        }
        value["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .for_each(terminal::warning);
        terminal::print(false, |out| csv::table(out, value, self.table.as_deref().unwrap_or(main)))
    }
}
