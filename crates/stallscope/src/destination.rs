//! The file that a recording goes to. Until it is kept, everything made for it is removed again.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use jiff::{SignedDuration, Zoned};
use stallscope_types::Pid;

pub(crate) struct Destination {
    directory: PathBuf,
    /// The file's name, if the user chose it.
    name: Option<PathBuf>,
    /// What has been created, outermost first.
    created: Vec<PathBuf>,
}

impl Destination {
    /// Makes the directory, and checks that a file can be made in it.
    pub(crate) fn prepare(output: &Path) -> anyhow::Result<Self> {
        let output = std::path::absolute(output).context("cannot find the current directory")?;
        let names_file =
            output.extension().is_some_and(|extension| extension == "rawdata") && !output.is_dir();
        let mut destination = match output.parent().zip(output.file_name()).filter(|_| names_file) {
            Some((directory, name)) => {
                Self { directory: directory.to_owned(), name: Some(name.into()), created: Vec::new() }
            }
            None => Self { directory: output.clone(), name: None, created: Vec::new() },
        };
        ensure!(!(names_file && output.symlink_metadata().is_ok()), exists(&output));
        destination.make_directory().map_err(|error| destination.unwritable(&error))?;
        Ok(destination)
    }

    fn make_directory(&mut self) -> io::Result<()> {
        let missing: Vec<&Path> =
            self.directory.ancestors().take_while(|directory| !directory.exists()).collect();
        for directory in missing.into_iter().rev().filter(|directory| !directory.is_dir()) {
            fs::create_dir(directory)?;
            self.created.push(directory.to_owned());
            if let Some((uid, gid)) = sudo_user() {
                // Some file systems have no owners, and a recording there is better than none.
                let _ = lchown(directory, Some(uid), Some(gid));
            }
        }
        self.directory = self.directory.canonicalize()?;
        tempfile::tempfile_in(&self.directory).map(drop)
    }

    fn unwritable(&self, error: &io::Error) -> anyhow::Error {
        anyhow!("cannot write to the directory {}: {error}; choose another with -o", self.directory.display())
    }

    /// Creates the file, readable by its owner alone because stacks and names can be confidential.
    pub(crate) fn create(&mut self, pid: Pid) -> anyhow::Result<(PathBuf, File)> {
        let mut time = Zoned::now();
        loop {
            let generated = || format!("{}_{pid}_{}.rawdata", prefix(), time.strftime("%Y%m%d%H%M%S")).into();
            let path = self.directory.join(self.name.clone().unwrap_or_else(generated));
            match OpenOptions::new().read(true).append(true).create_new(true).mode(0o600).open(&path) {
                Ok(file) => {
                    self.created.push(path.clone());
                    if let Some((uid, gid)) = sudo_user() {
                        let _ = fchown(&file, Some(uid), Some(gid));
                    }
                    // Some network file systems have no locks, and a recording there is better than none.
                    let _ = file.try_lock();
                    return Ok((path, file));
                }
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(self.unwritable(&error));
                }
                Err(_) if self.name.is_some() => return Err(anyhow!(exists(&path))),
                // Scripts match the name's form, so a second recording takes the next second.
                Err(_) => time = time.saturating_add(SignedDuration::from_secs(1)),
            }
        }
    }

    pub(crate) fn keep(mut self) {
        self.created.clear();
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        for path in self.created.iter().rev() {
            let _ = fs::remove_dir(path).or_else(|_| fs::remove_file(path));
        }
    }
}

fn exists(path: &Path) -> String {
    format!(
        "{} exists, and a recording never overwrites a file; remove it, or give -o another name",
        path.display()
    )
}

/// Scripts written for Huawei's `devopt.sh` look for its file names.
fn prefix() -> &'static str {
    let called_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if called_as.file_name().is_some_and(|name| name == "devopt.sh" || name == "devopt") {
        "devopt"
    } else {
        "stallscope"
    }
}

/// The user and group that ran us through sudo.
pub(crate) fn sudo_user() -> Option<(u32, u32)> {
    let number = |name: &str| std::env::var(name).ok()?.parse().ok();
    number("SUDO_UID").zip(number("SUDO_GID")).filter(|_| rustix::process::geteuid().is_root())
}
