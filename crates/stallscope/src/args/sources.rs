//! Finding the source files that a recording names.
//!
//! A program can name any path as its source, and what is read may end up in a page that is passed on. So a file is
//! read only if the user who ran the program could read it, and only if it has the ending of a source file itself.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use stallscope_analyze::{FunctionId, Profile};
use stallscope_binaries::find::open_as;
use stallscope_present::Sources;
use stallscope_recording::{Module, ModuleId};
use stallscope_types::Owner;

const ENDINGS: [&str; 30] = [
    "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc", "cu", "cuh", "m",
    "mm", "rs", "go", "zig", "swift", "d", "nim", "s", "asm", "f", "f90", "adb", "ml", "pyx",
];
const LARGEST_FILE: u64 = 32 << 20;
const NOBODY: Owner = Owner { uid: 65534, gid: 65534 };

#[derive(clap::Args)]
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
    /// The first file that ends like `path`, longest end first, and whether the user pointed to it. The error is
    /// the first that is about a file which is there.
    fn open(&self, path: &Path, owner: Option<Owner>) -> io::Result<(File, bool)> {
        let parts: Vec<_> = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        // Pointing to a directory opens it, and for anyone but root also the files in it.
        let inside = owner.filter(|_| is_root());
        let in_directory = |directory: &Path, end: &Path| {
            open_as(inside, Some(directory), end).or_else(|_| open_as(inside, None, &directory.join(end)))
        };
        let given = ends.flat_map(|end| {
            self.directories.iter().map(move |directory| (in_directory(directory, &end), true))
        });
        let mut refusal = io::Error::from(io::ErrorKind::NotFound);
        for (opened, is_given) in given.chain(std::iter::once_with(|| (open_as(owner, None, path), false))) {
            match opened {
                Ok((file, resolved)) if is_source(&resolved) && file.metadata()?.len() <= LARGEST_FILE => {
                    return Ok((file, is_given));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => refusal = error,
                _ => {}
            }
        }
        Err(refusal)
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        for directory in &self.directories {
            ensure!(
                directory.is_dir(),
                "--source {} is not a directory; give the one that holds the source files",
                directory.display()
            );
        }
        Ok(())
    }

    /// Reads the files that `wanted` names, each for a function. The first is the one that matters most.
    pub(crate) fn read(&self, profile: &Profile<'_>, wanted: &[(&str, FunctionId)]) -> Sources {
        let (mut sources, mut seen) = (Sources::default(), BTreeSet::new());
        for (index, (path, function)) in wanted
            .iter()
            .copied()
            .filter(|(path, _)| !self.no_source && seen.insert(*path) && is_source(Path::new(path)))
            .enumerate()
        {
            let read = |(mut file, is_given): (File, bool)| {
                let times = file.metadata()?.modified().ok().zip(built_by(profile, function));
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                Ok((!is_given && times.is_some_and(|(changed, built)| changed > built), bytes))
            };
            let found = self.open(Path::new(path), owner(profile, function)).and_then(read);
            let note = match found {
                Ok((true, _)) => {
                    "has changed since the program was built, so its text is left out. --source DIR shows it anyway."
                }
                Ok((false, bytes)) if bytes.is_empty() => {
                    "is empty here; give its directory with --source DIR."
                }
                Ok((false, bytes)) => {
                    sources.files.insert(path.to_owned(), lines(&bytes));
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    "may not be read by the user who ran the program, so its text is left out. Give --source DIR a copy that anyone may read."
                }
                Err(_) if index == 0 => "cannot be read here; give its directory with --source DIR.",
                Err(_) => continue,
            };
            sources.notes.push(format!("{path} {note}"));
        }
        sources
    }
}

/// Compilers end a line at a carriage return too.
fn lines(bytes: &[u8]) -> Vec<String> {
    encoding_rs::UTF_8.decode(bytes).0.lines().flat_map(|line| line.split('\r')).map(str::to_owned).collect()
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The modules that may hold `function`.
fn modules<'a>(
    profile: &'a Profile<'_>,
    function: FunctionId,
) -> impl Iterator<Item = (ModuleId, &'a Module)> {
    profile
        .recording
        .modules
        .iter()
        .filter(move |(_, module)| module.name() == profile.functions[function].module)
}

/// Whose rights apply to the source of `function`, if not ours. Where the recording does not say who ran it, root takes
/// those of the owner of its program, which is whoever can have named the paths in it.
fn owner(profile: &Profile<'_>, function: FunctionId) -> Option<Owner> {
    let of_file = |module: &Module| {
        let path = Path::new(&module.path);
        let status = path
            .symlink_metadata()
            .ok()
            .filter(|_| path.canonicalize().is_ok_and(|resolved| resolved == path));
        status.map_or(NOBODY, |status| Owner { uid: status.uid(), gid: status.gid() })
    };
    let owner = |(id, module)| {
        profile.recording.owners.get(&id).copied().or_else(|| is_root().then(|| of_file(module)))
    };
    let owners: Vec<Owner> =
        modules(profile, function).filter_map(owner).filter(|owner| owner.uid != 0).collect();
    // Files of one name may have been run by several users.
    owners
        .first()
        .map(|first| if owners.iter().all(|other| other.uid == first.uid) { *first } else { NOBODY })
}

/// The latest that `function` can have been compiled: before its file was last written, and before it was recorded.
fn built_by(profile: &Profile<'_>, function: FunctionId) -> Option<SystemTime> {
    let recorded = profile.recording.cpu_passes().filter_map(|pass| {
        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(pass.setup.start_unix_ns?.try_into().ok()?))
    });
    let written = modules(profile, function)
        .filter_map(|(_, module)| Path::new(&module.path).metadata().ok()?.modified().ok());
    recorded.chain(written).min()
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
