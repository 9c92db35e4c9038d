//! Finding the source files that a recording names.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use stallscope_analyze::{FunctionId, Profile};
use stallscope_present::Sources;

/// A recording can name any path, and what is read may end up in a page that is passed on. So only these are read.
const ENDINGS: [&str; 30] = [
    "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc", "cu", "cuh", "m",
    "mm", "rs", "go", "zig", "swift", "d", "nim", "s", "asm", "f", "f90", "adb", "ml", "pyx",
];
const LARGEST_FILE: u64 = 32 << 20;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Source code, for the asm view and --html")]
pub(crate) struct SourceArgs {
    /// Look for source files here first, by the ends of their paths (repeatable)
    #[arg(long = "source", value_name = "DIR")]
    directories: Vec<PathBuf>,

    /// Show the places in the source, but none of its text
    #[arg(long, conflicts_with = "directories")]
    no_source: bool,
}

impl SourceArgs {
    /// The first file that ends like `path`, longest end first, and whether the user pointed to it.
    fn find(&self, path: &Path) -> Option<(PathBuf, bool)> {
        let parts: Vec<_> = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        let given =
            ends.flat_map(|end| self.directories.iter().map(move |directory| (directory.join(&end), true)));
        given.chain([(path.to_owned(), false)]).find(|(path, _)| {
            path.metadata().is_ok_and(|status| status.is_file() && status.len() <= LARGEST_FILE)
        })
    }

    /// Reads the files that `wanted` names, each for a function. The first is the one that matters most.
    pub(crate) fn read<'a>(
        &self,
        profile: &Profile<'_>,
        wanted: impl Iterator<Item = (&'a str, FunctionId)>,
    ) -> anyhow::Result<Sources> {
        for directory in &self.directories {
            ensure!(
                directory.is_dir(),
                "--source {} is not a directory; give the one that holds the source files",
                directory.display()
            );
        }
        let is_source = |path: &str| {
            Path::new(path)
                .extension()
                .is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        };
        let (mut sources, mut seen) = (Sources::default(), BTreeSet::new());
        for (index, (path, function)) in
            wanted.filter(|(path, _)| !self.no_source && seen.insert(*path) && is_source(path)).enumerate()
        {
            let is_newer = |file: &Path| {
                modified(file)
                    .zip(built_by(profile, function))
                    .is_some_and(|(changed, built)| changed > built)
            };
            let found = self
                .find(Path::new(path))
                .and_then(|(file, is_given)| Some((!is_given && is_newer(&file), std::fs::read(file).ok()?)));
            let note = match found {
                Some((true, _)) => {
                    "has changed since the program was built, so its text is left out. --source DIR shows it anyway."
                }
                Some((false, bytes)) if bytes.is_empty() => {
                    "is empty here; give its directory with --source DIR."
                }
                Some((false, bytes)) => {
                    sources.files.insert(path.to_owned(), lines(&bytes));
                    continue;
                }
                None if index == 0 => "cannot be read here; give its directory with --source DIR.",
                None => continue,
            };
            sources.notes.push(format!("{path} {note}"));
        }
        Ok(sources)
    }
}

/// Compilers end a line at a carriage return too.
fn lines(bytes: &[u8]) -> Vec<String> {
    encoding_rs::UTF_8.decode(bytes).0.lines().flat_map(|line| line.split('\r')).map(str::to_owned).collect()
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|status| status.modified()).ok()
}

/// The latest that `function` can have been compiled: before its file was last written, and before it was recorded.
fn built_by(profile: &Profile<'_>, function: FunctionId) -> Option<SystemTime> {
    let recorded = profile.recording.passes.iter().filter_map(|pass| {
        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(pass.setup.start_unix_ns?.try_into().ok()?))
    });
    let files = profile
        .recording
        .modules
        .values()
        .iter()
        .filter(|module| module.name() == profile.functions[function].module);
    recorded.chain(files.filter_map(|module| modified(Path::new(&module.path)))).min()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_of_line_end_gives_the_same_lines() {
        for end in ["\n", "\r\n", "\r"] {
            assert_eq!(super::lines(["a", "", "b"].join(end).as_bytes()), ["a", "", "b"], "{end:?}");
        }
    }
}
