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
        }
        let table = self.choose_table(value, main)?;
        table.map_or(Ok(()), |table| terminal::print(false, |out| csv::table(out, value, table)))
    }

    /// The same for a view, which knows its main list.
    pub(crate) fn print_document(&self, document: json::Document<'_>) -> anyhow::Result<()> {
        if self.json {
            return terminal::print(false, |out| document.write(out));
        }
        let table = self.choose_table(&document.value, document.main_table)?;
        table.map_or(Ok(()), |table| terminal::print(false, |out| csv::document(out, document, table)))
    }

    /// Also shows what CSV has no place for: the warnings, or the reason why there is no table.
    fn choose_table<'a>(&'a self, value: &Value, main: &'a str) -> anyhow::Result<Option<&'a str>> {
        if let Some(reason) = value["reason"].as_str() {
            terminal::note(reason);
            return Ok(None);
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
        Ok(Some(self.table.as_deref().unwrap_or(main)))
    }
}
