//! Opening whatever a user gives as a recording.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_perf::file::{OpenError, is_perf_data};
use stallscope_recording::history::Catalog;
use stallscope_recording::{FrameId, Import, Origin, ReadError, Recording, Spool, TimeRange, is_rawdata};
use stallscope_session::raise_descriptor_limit;
use stallscope_stacks::naming::{Depth, add_code, refine};

use crate::import::import;

const MAGIC_BYTES: u64 = 16;

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause}")]
pub struct LoadError {
    name: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("there is no such file")]
    Missing,
    #[error("there is no such folder; name the one that `stallscope serve --history` was given")]
    NoFolder,
    #[error(
        "permission denied; a recording is private to whoever made it, so ask them for a copy, or use sudo"
    )]
    Forbidden,
    #[error(
        "it is a directory without a recording; if `perf record --threads` made it, join it with `perf inject -i DIR -o - > joined.data`"
    )]
    Directory,
    #[error("it is empty; record again, and check that the disk has room")]
    Empty,
    #[error("it is empty; pipe a recording in, or name a file in place of `-`")]
    NothingPiped,
    #[error("it is compressed; unpack it with `{0}` first")]
    Compressed(&'static str),
    #[error("it is neither a stallscope recording nor a perf.data file; `stallscope record` makes one")]
    Unknown,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Rawdata(#[from] ReadError),
    #[error(transparent)]
    PerfData(#[from] OpenError),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::PermissionDenied => Self::Forbidden,
            io::ErrorKind::IsADirectory => Self::Directory,
            _ => Self::Io(error),
        }
    }
}

/// Whether a file that starts with these 16 bytes is one that a [`Loader`] reads.
pub fn is_recording(start: &[u8]) -> bool {
    is_rawdata(start) || is_perf_data(start)
}

/// Reads recordings and perf.data files, and names what is in them.
pub struct Loader {
    /// Where to look for binaries and symbols.
    pub finder: Arc<Finder>,
    /// How much of each frame the caller will use.
    pub depth: Depth,
}

impl Loader {
    /// Reads `paths` into one recording. The path `-` is the standard input. What lies outside the `chosen` time
    /// after the start of each pass may be left out.
    pub fn load(&self, paths: &[PathBuf], chosen: &Range<Duration>) -> Result<Recording, LoadError> {
        // Each file stays open.
        raise_descriptor_limit();
        let mut recording = Recording::default();
        for path in paths {
            let is_stdin = path == Path::new("-");
            let name = if is_stdin { "the standard input".to_owned() } else { path.display().to_string() };
            let file = if is_stdin { standard_input() } else { File::open(path) };
            let added =
                file.map_err(Cause::from).and_then(|file| self.add(&mut recording, &name, file, chosen));
            added.map_err(|cause| match cause {
                Cause::Empty if is_stdin => LoadError { name, cause: Cause::NothingPiped },
                cause => LoadError { name, cause },
            })?;
        }
        Ok(recording)
    }

    /// Reads some `time` of the history in `folder`.
    pub fn load_history(
        &self,
        folder: &Path,
        catalog: &Catalog,
        time: TimeRange,
    ) -> Result<Recording, LoadError> {
        raise_descriptor_limit();
        let mut recording = catalog.read(time).map_err(|error| unreadable_history(folder, error))?;
        self.refine(&mut recording, 0);
        Ok(recording)
    }

    /// Whether this machine may be searched for machine code: for perf.data, or if places were given.
    pub fn seeks_code(&self, recording: &Recording) -> bool {
        self.finder.places().any_given()
            || recording.cpu_passes().all(|pass| pass.setup.origin == Origin::Perf)
    }

    /// Adds the machine code around `frames`, from the files that can be found.
    pub fn add_code(&self, recording: &mut Recording, frames: &[FrameId]) {
        add_code(recording, frames, &self.finder);
    }

    fn add(
        &self,
        recording: &mut Recording,
        name: &str,
        mut file: File,
        chosen: &Range<Duration>,
    ) -> Result<(), Cause> {
        let mut bytes = Vec::new();
        Read::by_ref(&mut file).take(MAGIC_BYTES).read_to_end(&mut bytes)?;
        let is_file = file.metadata()?.is_file();
        if is_perf_data(&bytes) {
            let file = if is_file { file } else { spool(&bytes, file)? };
            let mut pass = Import::new(recording, name);
            import(file, name, &self.finder, self.depth, &mut pass)?;
            return Ok(pass.finish()?);
        }
        if !is_rawdata(&bytes) {
            return Err(match bytes.as_slice() {
                [] => Cause::Empty,
                [0x1f, 0x8b, ..] => Cause::Compressed("gunzip"),
                [0x28, 0xb5, 0x2f, 0xfd, ..] => Cause::Compressed("unzstd"),
                [0xfd, b'7', b'z', b'X', b'Z', ..] => Cause::Compressed("unxz"),
                _ => Cause::Unknown,
            });
        }
        let earlier_frames = recording.frames.values().len();
        if is_file {
            recording.read(name, file, chosen)?;
        } else {
            let copy = Spool::default();
            copy.append(bytes.as_slice().chain(file))?;
            recording.read(name, copy, chosen)?;
        }
        self.refine(recording, earlier_frames);
        Ok(())
    }

    /// Names what has no name after so many `earlier_frames`. A recording stands alone, so this machine is consulted only when
    /// the user asks for that.
    fn refine(&self, recording: &mut Recording, earlier_frames: usize) {
        if self.finder.places().any_given() {
            let frames: Vec<FrameId> =
                recording.frames.iter().skip(earlier_frames).map(|(id, _)| id).collect();
            let machine =
                recording.cpu_passes().next_back().map(|pass| pass.setup.machine.clone()).unwrap_or_default();
            refine(recording, &frames, &machine, &self.finder, self.depth);
        }
    }
}

/// Lists the files of the history in `folder`.
pub fn open_history(folder: &Path) -> Result<Catalog, LoadError> {
    Catalog::open(folder).map_err(|error| unreadable_history(folder, error))
}

fn unreadable_history(folder: &Path, error: ReadError) -> LoadError {
    let cause = match error {
        ReadError::Io(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Cause::NoFolder
        }
        ReadError::Io(error) => error.into(),
        error => error.into(),
    };
    LoadError { name: format!("the history in {}", folder.display()), cause }
}

fn standard_input() -> io::Result<File> {
    use std::os::fd::AsFd;
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// perf.data may describe itself at its end, so a pipe is first copied to a file that has no name.
fn spool(start: &[u8], mut rest: File) -> Result<File, Cause> {
    let mut copy = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(start)?;
        io::copy(&mut rest, &mut file)?;
        file.rewind().map(|()| file)
    };
    copy().map_err(|error: io::Error| {
        Cause::Io(io::Error::other(format!(
            "copying it to a temporary file failed: {error}; set TMPDIR to a directory with room"
        )))
    })
}
