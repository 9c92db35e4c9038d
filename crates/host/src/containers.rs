//! The cgroup that a task's waits for a CPU are reported under, and the CPU quota that throttles it.
//!
//! A task's cgroup is its v2 path. If that is the root, or there is no v2, it is its path in v1's `cpu`
//! hierarchy. Quotas are in whichever hierarchy has the `cpu` controller.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stallscope_types::{Pid, Tid};

use crate::cgroup::{cgroup_members, lists, relative, subdirectories};
use crate::{Host, ReadError};

/// The kernel gives the host's namespaces these inode numbers.
const HOSTS_NAMESPACES: [&str; 2] = ["pid:[4026531836]", "cgroup:[4026531835]"];

/// A thread's place in the two hierarchies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Its path in v2.
    pub unified: Option<PathBuf>,
    /// The number of v1's `cpu` hierarchy, and its path there.
    pub cpu: Option<(u32, PathBuf)>,
}

impl Membership {
    /// Its cgroup.
    pub fn cgroup(&self) -> &Path {
        let unified = self.unified.as_deref().filter(|path| path.parent().is_some());
        unified.or(self.cpu.as_ref().map(|(_, path)| path.as_path())).unwrap_or(Path::new("/"))
    }

    fn parse(text: &[u8]) -> Self {
        let mut membership = Self::default();
        for line in text.split(|byte| *byte == b'\n') {
            let [number, controllers, path] = line.splitn(3, |byte| *byte == b':').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let path = crate::without_deleted(OsStr::from_bytes(path)).into();
            match String::from_utf8_lossy(number).parse() {
                Ok(0) => membership.unified = Some(path),
                Ok(number) if lists(controllers, "cpu") => membership.cpu = Some((number, path)),
                _ => {}
            }
        }
        membership
    }
}

/// The mounts of the two hierarchies.
#[derive(Clone, Debug)]
pub struct Hierarchies {
    host: Host,
    unified: Option<PathBuf>,
    cpu: Option<PathBuf>,
    /// The host's path of the v2 cgroup that `/proc` calls the root, if that is known.
    own_root: Option<PathBuf>,
}

impl Host {
    /// Finds the two hierarchies. Either may be missing.
    pub fn hierarchies(&self) -> Result<Hierarchies, ReadError> {
        let (unified, cpu) = self.cgroup_mounts("cpu")?;
        let own_root = if self.shares_namespace("cgroup") {
            Some("/".into())
        } else {
            unified.as_deref().and_then(|mount| self.own_root(mount))
        };
        Ok(Hierarchies { host: self.clone(), unified, cpu, own_root })
    }

    /// Looks for ourselves in the host's hierarchy, if that is what is mounted.
    fn own_root(&self, mount: &Path) -> Option<PathBuf> {
        let own = Membership::parse(&std::fs::read(self.path("proc/self/cgroup")).ok()?).unified?;
        let pid = std::process::id().to_string();
        // Only the true root lacks this file.
        let mut pending = Vec::from_iter((!mount.join("cgroup.type").exists()).then(|| mount.to_owned()));
        while let Some(directory) = pending.pop() {
            if std::fs::read_to_string(directory.join("cgroup.procs"))
                .is_ok_and(|members| members.lines().any(|member| member == pid))
            {
                let root = directory.ancestors().nth(relative(&own).components().count())?;
                return Some(Path::new("/").join(root.strip_prefix(mount).ok()?));
            }
            pending.extend(subdirectories(&directory));
        }
        None
    }

    fn shares_namespace(&self, kind: &str) -> bool {
        self.path(format!("proc/self/ns/{kind}"))
            .read_link()
            .map_or(true, |own| HOSTS_NAMESPACES.iter().any(|hosts| own == Path::new(hosts)))
    }

    /// Whether our pids are those that tracepoints and BPF programs see.
    pub fn has_kernel_pids(&self) -> bool {
        self.shares_namespace("pid") && self.proc_matches_our_pids()
    }
}

impl Hierarchies {
    fn mounts(&self) -> impl Iterator<Item = &PathBuf> {
        self.unified.iter().chain(&self.cpu)
    }

    /// Whether [`membership`](Self::membership) gives the paths that the host would.
    pub fn has_kernel_paths(&self) -> bool {
        self.own_root.is_some()
    }

    /// The cgroups of a thread.
    pub fn membership(&self, tid: Tid) -> Option<Membership> {
        let mut membership =
            Membership::parse(&std::fs::read(self.host.path(format!("proc/{tid}/cgroup"))).ok()?);
        if let Some((path, root)) = membership.unified.as_mut().zip(self.own_root.as_ref()) {
            let inside = std::mem::replace(path, root.clone());
            relative(&inside).iter().for_each(|name| {
                if name == ".." {
                    path.pop();
                } else {
                    path.push(name)
                }
            });
        }
        Some(membership)
    }

    /// Whether either hierarchy has `cgroup`.
    pub fn has(&self, cgroup: &Path) -> bool {
        self.mounts().any(|mount| mount.join(relative(cgroup)).is_dir())
    }

    /// A cgroup's path from the root of its hierarchy. `given` is such a path, or the cgroup's directory.
    pub fn resolve(&self, given: &Path) -> Option<PathBuf> {
        let directory = given.canonicalize().unwrap_or_default();
        let inside = self
            .mounts()
            .filter_map(|mount| directory.strip_prefix(mount).ok())
            .min_by_key(|inside| inside.as_os_str().len());
        Some(Path::new("/").join(inside.unwrap_or(given)).components().collect::<PathBuf>())
            .filter(|path| self.has(path))
    }

    /// `cgroup`, and the v2 paths of the members of the v1 cgroup with the same path.
    pub fn with_aliases(&self, cgroup: PathBuf) -> BTreeSet<PathBuf> {
        let members = self
            .cpu
            .iter()
            .filter(|_| cgroup.parent().is_some())
            .flat_map(|mount| cgroup_members(&mount.join(relative(&cgroup))));
        members
            .filter_map(|pid| Some(self.membership(pid.main_thread())?.cgroup().to_owned()))
            .chain([cgroup.clone()])
            .collect()
    }

    /// The directory with the `cpu` controller's files for the tasks of `cgroup`.
    pub fn quota_directory(&self, cgroup: &Path) -> Option<PathBuf> {
        let unified = self.unified.as_ref().map(|mount| mount.join(relative(cgroup)));
        let Some(cpu) = &self.cpu else { return unified };
        let path = match unified.filter(|directory| cgroup.parent().is_some() && directory.is_dir()) {
            Some(directory) => {
                let members = std::fs::read_to_string(directory.join("cgroup.procs")).ok()?;
                members.lines().find_map(|pid| self.membership(Pid(pid.parse().ok()?).main_thread())?.cpu)?.1
            }
            None => cgroup.to_owned(),
        };
        Some(cpu.join(relative(&path)))
    }

    /// Each directory whose tasks have been throttled, and for how long in all, summed over the CPUs.
    pub fn throttling(&self) -> Vec<(PathBuf, Duration)> {
        let mut pending = Vec::from_iter(
            self.cpu.iter().chain(&self.unified).next().map(|mount| (mount.clone(), Duration::ZERO)),
        );
        let mut found = Vec::new();
        while let Some((directory, above)) = pending.pop() {
            // Before Linux 6.6 a cgroup does not count the time for which one above it was throttled.
            let time = throttled(&directory.join("cpu.stat.local"))
                .unwrap_or_else(|| above + throttled(&directory.join("cpu.stat")).unwrap_or_default());
            pending.extend(subdirectories(&directory).map(|below| (below, time)));
            found.extend((!time.is_zero()).then_some((directory, time)));
        }
        found
    }
}

fn throttled(file: &Path) -> Option<Duration> {
    std::fs::read_to_string(file).ok()?.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_usec", count) => count.parse().ok().map(Duration::from_micros),
        ("throttled_time", count) => count.parse().ok().map(Duration::from_nanos),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake;

    const V2: &str = "30 24 0:26 / /v2 rw - cgroup2 cgroup2 rw\n";
    const V1: &str = "31 24 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n32 24 0:28 / /v1 rw - cgroup cgroup rw,cpu,cpuacct\n";

    #[test]
    fn the_v2_path_names_a_task_unless_it_is_the_root() {
        for (text, expected) in [
            ("0::/a:b\n", "/a:b"),
            ("3:cpuset:/c\n2:cpu,cpuacct:/b\n", "/b"),
            ("2:cpu:/b\n0::/\n", "/b"),
            ("2:cpu:/b\n0::/a (deleted)\n", "/a"),
            ("", "/"),
        ] {
            assert_eq!(Membership::parse(text.as_bytes()).cgroup(), Path::new(expected), "{text}");
        }
    }

    #[test]
    fn on_v2_throttling_is_a_cgroups_own_count_or_else_includes_its_ancestors() {
        let (root, host) = fake(&[
            ("proc/self/mountinfo", V2),
            ("v2/pod/cpu.stat", "usage_usec 90\nthrottled_usec 7\n"),
            ("v2/pod/old/cpu.stat", "throttled_usec 1\n"),
            ("v2/pod/new/cpu.stat.local", "throttled_usec 5\n"),
        ]);
        let hierarchies = host.hierarchies().unwrap();
        let micros = |cgroup: &str| {
            let directory = hierarchies.quota_directory(Path::new(cgroup));
            hierarchies
                .throttling()
                .into_iter()
                .find(|(found, _)| Some(found) == directory.as_ref())
                .map(|(_, time)| time.as_micros())
        };
        assert_eq!(["/", "/pod", "/pod/old", "/pod/new"].map(micros), [None, Some(7), Some(8), Some(5)]);
        for given in [Path::new("pod/old/"), Path::new("/pod/old"), &root.path().join("v2/pod/old")] {
            assert_eq!(hierarchies.resolve(given).unwrap().as_os_str(), "/pod/old");
        }
        assert_eq!(hierarchies.resolve(Path::new("/db")), None);
    }

    #[test]
    fn in_a_cgroup_namespace_paths_are_the_hosts_if_its_hierarchy_is_mounted() {
        let own = std::process::id().to_string();
        let files = [
            ("proc/self/mountinfo", V2),
            ("proc/self/cgroup", "0::/init\n"),
            ("v2/pods/agent/init/cgroup.procs", &own),
            ("proc/9/cgroup", "0::/../web/app\n"),
            ("proc/self/ns/net", ""),
        ];
        let (root, host) = fake(&files);
        std::os::unix::fs::symlink("cgroup:[1]", root.path().join("proc/self/ns/cgroup")).unwrap();
        assert_eq!(
            host.hierarchies().unwrap().membership(Tid(9)).unwrap().cgroup(),
            Path::new("/pods/web/app")
        );
        std::fs::write(root.path().join("v2/cgroup.type"), "domain").unwrap();
        assert!(!host.hierarchies().unwrap().has_kernel_paths());
    }

    #[test]
    fn on_a_hybrid_host_the_quota_is_that_of_a_members_v1_cgroup() {
        let (root, host) = fake(&[
            ("proc/self/mountinfo", &format!("{V2}{V1}")),
            ("v2/web/cgroup.procs", "9\n"),
            ("proc/9/cgroup", "2:cpu,cpuacct:/limited\n0::/web\n"),
            ("v1/limited/cgroup.procs", "9\n"),
            ("v1/limited/cpu.stat", "throttled_time 7\n"),
        ]);
        let (hierarchies, limited) = (host.hierarchies().unwrap(), root.path().join("v1/limited"));
        assert_eq!(
            ["/web", "/limited"].map(|cgroup| hierarchies.quota_directory(Path::new(cgroup)).unwrap()),
            [limited.as_path(); 2]
        );
        assert!(hierarchies.with_aliases("/limited".into()).iter().eq(["/limited", "/web"].map(Path::new)));
        assert_eq!(hierarchies.throttling(), [(limited, Duration::from_nanos(7))]);
    }
}
