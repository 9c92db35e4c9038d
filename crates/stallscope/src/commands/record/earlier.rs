//! The earlier recording that `-m -i` adds to.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use stallscope_recording::{ALL_TIME, Recording, is_rawdata};

/// Opens `path` for appending, locks it against other recorders, and reads what it holds.
pub(super) fn open(path: &Path) -> anyhow::Result<(File, Recording)> {
    let name = path.display().to_string();
    let mut file = File::options().read(true).append(true).open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("there is no file {name}; give -i the path that `stallscope record` printed, or leave -i out to make a new file"),
        io::ErrorKind::IsADirectory => anyhow!("{name} is a directory; give -i the recording in it"),
        _ => anyhow!("cannot append to {name}: {error}; make it writable, or give -i a copy"),
    })?;
    let status = file.metadata()?;
    ensure!(
        status.is_file(),
        "{name} is not a regular file; give -i the path that `stallscope record` printed"
    );
    // Root could write all the same, but someone has asked that nobody does.
    ensure!(
        !status.permissions().readonly(),
        "{name} is read-only; make it writable with `chmod u+w`, or give -i a copy"
    );
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another stallscope is writing to {name}; wait until it has finished");
    }
    let mut bytes = Vec::new();
    file.by_ref().take(16).read_to_end(&mut bytes)?;
    ensure!(
        is_rawdata(&bytes),
        "{name} is not a stallscope recording, so nothing can be added to it; leave -i out to make one"
    );
    let mut recording = Recording::default();
    recording.read(&name, file.try_clone()?, &ALL_TIME).with_context(|| format!("cannot add to {name}"))?;
    Ok((file, recording))
}
