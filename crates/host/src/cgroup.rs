//! Finding the directory by which perf events name a cgroup.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use stallscope_types::{Pid, Tid};

use crate::{Host, ReadError, read};

/// Why a cgroup cannot be recorded.
#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    /// The mount table is unreadable.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Neither cgroup v2 nor v1's `perf_event` controller is mounted.
    #[error(
        "no cgroup hierarchy with the perf_event controller is mounted; \
         mount one with `mount -t cgroup2 none /sys/fs/cgroup`, or record processes with -p"
    )]
    NotMounted,
    /// The hierarchy has no such cgroup.
    #[error(
        "there is no cgroup {} under {}; perf events follow only that hierarchy, and `cat /proc/PID/cgroup` shows a process's path in each",
        path.display(), mount.display()
    )]
    NotFound {
        /// The path as it was given.
        path: PathBuf,
        /// The hierarchy that perf events follow.
        mount: PathBuf,
    },
}

impl Host {
    /// Where the hierarchy that perf events follow is mounted: v1's `perf_event` controller if it
    /// is mounted, because that takes it away from v2.
    pub fn perf_cgroup_mount(&self) -> Result<PathBuf, CgroupError> {
        let (unified, own) = self.cgroup_mounts("perf_event")?;
        own.or(unified).ok_or(CgroupError::NotMounted)
    }

    /// Where cgroup v2 is mounted, and where the v1 hierarchy with `controller` is.
    pub(crate) fn cgroup_mounts(
        &self,
        controller: &str,
    ) -> Result<(Option<PathBuf>, Option<PathBuf>), ReadError> {
        let table = read(self.path("proc/self/mountinfo"))?;
        let mounts = || table.split(|byte| *byte == b'\n').filter_map(Mount::parse);
        let has_controller = |mount: &Mount<'_>| mount.kind == b"cgroup" && lists(mount.options, controller);
        let point = |mount: Mount<'_>| self.path(relative(&unescape(mount.point)));
        Ok((
            mounts().find(|mount| mount.kind == b"cgroup2").map(point),
            mounts().find(has_controller).map(point),
        ))
    }

    /// The directory of the smallest cgroup that holds all of `threads`, in the hierarchy that perf events follow.
    /// There is none if that is the whole machine, or if it is not mounted here.
    pub fn common_perf_cgroup(&self, threads: &[(Pid, Tid)]) -> Option<PathBuf> {
        let (unified, own) = self.cgroup_mounts("perf_event").ok()?;
        let path_of = |(pid, tid): &(Pid, Tid)| {
            let memberships = std::fs::read(self.path(format!("proc/{pid}/task/{tid}/cgroup"))).ok()?;
            memberships.split(|byte| *byte == b'\n').find_map(|line| {
                let mut fields = line.splitn(3, |byte| *byte == b':').skip(1);
                let (controllers, path) = fields.next().zip(fields.next())?;
                let is_wanted =
                    if own.is_some() { lists(controllers, "perf_event") } else { controllers.is_empty() };
                is_wanted.then(|| PathBuf::from(OsString::from_vec(path.to_vec())))
            })
        };
        let common = threads.iter().filter_map(path_of).reduce(|common, path| {
            common.iter().zip(&path).take_while(|(one, other)| one == other).map(|(name, _)| name).collect()
        })?;
        let directory = own.as_ref().or(unified.as_ref())?.join(relative(&common));
        // Only the true root lacks this file. The root of a cgroup namespace has it.
        let is_root = relative(&common).as_os_str().is_empty() && !directory.join("cgroup.type").exists();
        // The paths count from the root of our namespace, which need not be what is mounted.
        (!is_root && cgroup_members(&directory).contains(&threads.first()?.0)).then_some(directory)
    }

    /// The directory of a cgroup, given either as that directory or from the hierarchy's root.
    pub fn cgroup_directory(&self, path: &Path) -> Result<PathBuf, CgroupError> {
        let mount = self.perf_cgroup_mount()?;
        let directory = mount.join(path.strip_prefix(&mount).unwrap_or_else(|_| relative(path)));
        if directory.join("cgroup.procs").exists() {
            Ok(directory)
        } else {
            Err(CgroupError::NotFound { path: path.to_owned(), mount })
        }
    }
}

/// The processes in the cgroup at `directory` and in those below it.
pub fn cgroup_members(directory: &Path) -> Vec<Pid> {
    if !std::fs::read(directory.join("cgroup.type")).is_ok_and(|kind| kind.starts_with(b"threaded")) {
        return listed(directory, "cgroup.procs");
    }
    // A threaded cgroup lists only threads.
    let process_of = |thread: Pid| Some(Host::system().process(thread).status().ok()?.pid);
    let processes: BTreeSet<Pid> =
        listed(directory, "cgroup.threads").into_iter().filter_map(process_of).collect();
    processes.into_iter().collect()
}

fn listed(directory: &Path, file: &str) -> Vec<Pid> {
    let text = std::fs::read_to_string(directory.join(file)).unwrap_or_default();
    let own = text.lines().filter_map(|number| number.parse().ok()).map(Pid);
    own.chain(subdirectories(directory).flat_map(|below| listed(&below, file))).collect()
}

pub(crate) fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

struct Mount<'a> {
    point: &'a [u8],
    kind: &'a [u8],
    options: &'a [u8],
}

impl<'a> Mount<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        let point = fields.nth(4)?;
        let mut fields = fields.skip_while(|field| *field != b"-");
        Some(Self { point, kind: fields.nth(1)?, options: fields.nth(1)? })
    }
}

/// Whether `item` is in a list with commas.
pub(crate) fn lists(list: &[u8], item: &str) -> bool {
    list.split(|byte| *byte == b',').any(|listed| listed == item.as_bytes())
}

pub(crate) fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// The mount table writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some((&byte, rest)) = field.split_first() {
        let escaped = rest.get(..3).filter(|_| byte == b'\\');
        let escaped =
            escaped.and_then(|digits| u8::from_str_radix(std::str::from_utf8(digits).ok()?, 8).ok());
        path.push(escaped.unwrap_or(byte));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake;

    const V2: &str = "30 24 0:26 / /my\\040cgroups rw shared:4 - cgroup2 cgroup2 rw\n";
    const V1: &str = "31 24 0:27 / /v1 rw - cgroup cgroup rw,perf_event\n";

    #[test]
    fn a_cgroup_is_found_by_either_form_of_its_path() {
        let (root, host) = fake(&[("proc/self/mountinfo", V2), ("my cgroups/web/cgroup.procs", "")]);
        let directory = root.path().join("my cgroups/web");
        for given in [Path::new("/web"), Path::new("web"), &directory] {
            assert_eq!(host.cgroup_directory(given).unwrap(), directory);
        }
        assert!(matches!(host.cgroup_directory(Path::new("/db")), Err(CgroupError::NotFound { .. })));
    }

    #[test]
    fn a_threaded_cgroup_has_the_processes_of_its_threads() {
        let own = std::fs::read_link("/proc/thread-self").unwrap();
        let tid = own.file_name().unwrap().to_str().unwrap();
        let (root, _) =
            fake(&[("cgroup.type", "threaded\n"), ("cgroup.threads", tid), ("a/cgroup.threads", tid)]);
        assert_eq!(cgroup_members(root.path()), [Pid(std::process::id())]);
    }

    #[test]
    fn threads_have_the_cgroup_above_them_all_unless_that_is_the_root_or_is_not_the_one_mounted() {
        let (root, host) = fake(&[
            ("proc/self/mountinfo", V2),
            ("proc/1/task/1/cgroup", "1:cpu:/other\n0::/pod/app\n"),
            ("proc/2/task/2/cgroup", "0::/pod/apple\n"),
            ("proc/3/task/3/cgroup", "0::/db\n"),
            ("my cgroups/pod/app/cgroup.procs", "1\n"),
            ("my cgroups/db/cgroup.procs", "77\n"),
        ]);
        let common = |pids: &[u32]| {
            let threads: Vec<_> = pids.iter().map(|pid| (Pid(*pid), Tid(*pid))).collect();
            Some(
                host.common_perf_cgroup(&threads)?
                    .strip_prefix(root.path().join("my cgroups"))
                    .unwrap()
                    .to_owned(),
            )
        };
        assert_eq!([common(&[1]), common(&[1, 2, 9])], [Some("pod/app".into()), Some("pod".into())]);
        assert_eq!([common(&[1, 3]), common(&[3])], [None, None]);
    }

    #[test]
    fn the_v1_controller_wins_over_v2() {
        let (root, host) = fake(&[("proc/self/mountinfo", &format!("{V2}{V1}"))]);
        assert_eq!(host.perf_cgroup_mount().unwrap(), root.path().join("v1"));
    }
}
