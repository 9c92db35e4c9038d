//! Facts about the machine, read from `/proc` and `/sys`. Nothing here changes anything.
//!
//! This crate is internal to stallscope and has no stable API. Every fact comes through a
//! [`Host`], whose root can be replaced so that a test can present another machine.
//!
//! Paths and thread names need not be UTF-8, so files that hold them are parsed as bytes.

#![forbid(unsafe_code)]

mod cgroup;
mod containers;
mod cpus;
mod drm;
mod kernel;
mod kubernetes;
mod maps;
mod memory;
mod permissions;
mod pmus;
mod process;
mod time;

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use cgroup::{CgroupError, cgroup_members};
pub use containers::{Hierarchies, Membership};
pub use cpus::CorePmu;
pub use drm::{DRM_DIRECTORIES, DrmClient, DrmEngine};
pub use kernel::LoadedModule;
pub use maps::{FileKey, MapsEntry, without_deleted};
pub use permissions::{Permissions, Refusal};
pub use pmus::{Pmu, Tracefs};
pub use process::{Process, Status};
pub use time::{MachineClock, ProcessClock, Schedule, ThreadClock};

/// A file under `/proc` or `/sys` that could not be read or understood.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

/// A machine, seen through its `/proc` and `/sys`.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    /// The machine that this program runs on.
    pub fn system() -> Self {
        Self::at("/")
    }

    /// The machine whose `proc` and `sys` directories lie under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    fn value<T: FromStr>(&self, relative: impl AsRef<Path>) -> Option<T> {
        std::fs::read_to_string(self.path(relative)).ok()?.trim().parse().ok()
    }
}

fn read(path: PathBuf) -> Result<Vec<u8>, ReadError> {
    std::fs::read(&path).map_err(|cause| ReadError { path, cause })
}

/// The entries of `directory` whose names are numbers, in order.
fn numbered_entries(directory: PathBuf) -> Result<Vec<u32>, ReadError> {
    let entries = std::fs::read_dir(&directory).map_err(|cause| ReadError { path: directory, cause })?;
    let mut numbers: Vec<u32> =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
fn fake(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let host = Host::at(root.path());
    (root, host)
}
