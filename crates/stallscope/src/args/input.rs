use std::path::{Path, PathBuf};

use anyhow::Context;
use stallscope_analyze::Filter;
use stallscope_collect::{Depth, Loader};
use stallscope_recording::Recording;

use super::history::{self, HistoryArgs};
use super::{SymbolArgs, as_words};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Recordings or perf.data files, which are merged; - is the standard input [default: the newest .rawdata here]
    #[arg(value_name = "FILE", conflicts_with = "history")]
    files: Vec<PathBuf>,

    /// The same as FILE
    #[arg(short, long = "input", value_name = "FILE", conflicts_with = "history")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    history: HistoryArgs,
}

impl InputArgs {
    /// The words that make another command read the same `recording`.
    pub(crate) fn words(&self, recording: &Recording) -> String {
        match &self.history.history {
            Some(folder) => history::words(folder, recording),
            None => as_words(self.inputs.iter().chain(&self.files).map(PathBuf::as_path)),
        }
    }

    pub(crate) fn load(
        &self,
        symbols: &SymbolArgs,
        depth: Depth,
        filter: &Filter,
    ) -> anyhow::Result<Recording> {
        let loader = Loader { finder: symbols.finder()?, depth };
        if let Some(history) = self.history.open()? {
            return Ok(with_frames(history.load(&loader, history.choose(self.history.bounds())?)?, filter));
        }
        let mut paths: Vec<PathBuf> =
            self.inputs.iter().chain(&self.files).map(|path| newest_recording_in(path)).collect();
        if paths.is_empty() {
            let found = default_recording().context(
                "there is no recording in this directory; name one, or make one with `stallscope record`",
            )?;
            terminal::status(&format!("Reading {}", found.strip_prefix(".").unwrap_or(&found).display()));
            paths.push(found);
        }
        Ok(with_frames(loader.load(&paths, &filter.time())?, filter))
    }
}

/// `recording` with the frames that `filter` asks for.
pub(crate) fn with_frames(mut recording: Recording, filter: &Filter) -> Recording {
    if filter.all_frames {
        recording.show_all_frames();
    }
    recording
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn newest(paths: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    let recordings = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "rawdata") && path.is_file());
    recordings.max_by_key(|path| (path.metadata().and_then(|status| status.modified()).ok(), path.clone()))
}

/// A directory stands for the newest recording in it. Any other path stands for itself.
pub(crate) fn newest_recording_in(path: &Path) -> PathBuf {
    newest(entries(path)).unwrap_or_else(|| path.to_owned())
}

/// Failing one here, perf's file, and then whatever `record -o DIR` has left one level down.
fn default_recording() -> Option<PathBuf> {
    let here = Path::new(".");
    newest(entries(here))
        .or_else(|| Some(here.join("perf.data")).filter(|path| path.is_file()))
        .or_else(|| newest(entries(here).flat_map(|directory| entries(&directory))))
}
