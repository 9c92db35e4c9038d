//! Cgroups of a test's own, with CPU quotas, in whichever hierarchies this machine has.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Lab, Running};

/// A cgroup with processes in it. Dropping it kills them and removes the cgroup.
pub(crate) struct Container {
    /// Its path below the root cgroup, as stallscope prints it.
    pub(crate) path: String,
    /// Its directory in each hierarchy. The last has the `cpu` controller.
    directories: Vec<PathBuf>,
    pub(crate) members: Vec<Running>,
}

impl Container {
    pub(crate) fn new(lab: &Lab, name: impl AsRef<[u8]>) -> Self {
        let mounts =
            lab.sh("findmnt -no TARGET -t cgroup2 | head -1; findmnt -no TARGET -t cgroup -O cpu | head -1");
        let name = [format!("stallscope-test-{}-", std::process::id()).as_bytes(), name.as_ref()].concat();
        let directories: Vec<PathBuf> =
            mounts.lines().map(|mount| Path::new(mount).join(OsStr::from_bytes(&name))).collect();
        directories.iter().for_each(|directory| fs::create_dir(directory).unwrap());
        Self { path: format!("/{}", String::from_utf8_lossy(&name)), directories, members: Vec::new() }
    }

    /// Removes it from cgroup v2, if it is also in the `cpu` hierarchy of cgroup v1.
    pub(crate) fn without_v2(mut self) -> Self {
        self.directories
            .drain(..self.directories.len() - 1)
            .for_each(|directory| fs::remove_dir(directory).unwrap());
        self
    }

    /// Sets its quota to `percent` of one CPU.
    pub(crate) fn limit(self, percent: u32) -> Self {
        let directory = self.directories.last().unwrap();
        let file = ["cpu.cfs_quota_us", "cpu.max"]
            .map(|name| directory.join(name))
            .into_iter()
            .find(|file| file.exists());
        fs::write(
            file.expect("the cpu controller is not enabled below the root"),
            (1000 * percent).to_string(),
        )
        .unwrap();
        self
    }

    /// Starts a command on CPU 0 and moves it in. Returns its pid.
    pub(crate) fn run(&mut self, lab: &Lab, command: &str) -> u32 {
        let member = lab.start(&format!("taskset -c 0 {command}"));
        let pid = member.pid();
        self.directories
            .iter()
            .for_each(|directory| fs::write(directory.join("cgroup.procs"), pid.to_string()).unwrap());
        self.members.push(member);
        pid
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directories[0]
    }
}

/// With those that its members have made below it.
fn remove_cgroup(directory: &Path) -> std::io::Result<()> {
    let mut below = directory.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    below.try_for_each(|path| remove_cgroup(&path)).and_then(|()| fs::remove_dir(directory))
}

impl Drop for Container {
    fn drop(&mut self) {
        self.members.clear();
        // The children of its members may take a moment longer to exit.
        self.directories.iter().for_each(|directory| {
            super::wait_until("the cgroup is empty", || {
                remove_cgroup(directory).is_ok() || !directory.exists() || std::thread::panicking()
            })
        });
    }
}
