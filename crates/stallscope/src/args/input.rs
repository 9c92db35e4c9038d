use std::path::{Path, PathBuf};

use anyhow::Context;
use stallscope_analyze::Filter;
use stallscope_collect::{Depth, Loader};
use stallscope_recording::Recording;

use super::{SymbolArgs, as_words};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Recordings or perf.data files, which are merged; - is the standard input [default: the newest .rawdata here]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The same as FILE
    #[arg(short, long = "input", value_name = "FILE")]
    inputs: Vec<PathBuf>,
}

impl InputArgs {
    /// The files that were named, for another command.
    pub(crate) fn words(&self) -> String {
        as_words(self.inputs.iter().chain(&self.files).map(PathBuf::as_path))
    }

    pub(crate) fn load(
        &self,
        symbols: &SymbolArgs,
        depth: Depth,
        filter: &Filter,
    ) -> anyhow::Result<Recording> {
        let loader = Loader { finder: symbols.finder()?, depth };
        let mut paths: Vec<PathBuf> =
            self.inputs.iter().chain(&self.files).map(|path| newest_recording_in(path)).collect();
        if paths.is_empty() {
            let found = default_recording().context(
                "there is no recording in this directory; name one, or make one with `stallscope record`",
            )?;
            terminal::status(&format!("Reading {}", found.strip_prefix(".").unwrap_or(&found).display()));
            paths.push(found);
        }
        load(&loader, &paths, filter)
    }
}

/// Reads as much of `paths` as `filter` needs, with the frames that it asks for.
pub(crate) fn load(loader: &Loader, paths: &[PathBuf], filter: &Filter) -> anyhow::Result<Recording> {
    let mut recording = loader.load(paths, &filter.time())?;
    if filter.all_frames {
        recording.show_all_frames();
    }
    Ok(recording)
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
