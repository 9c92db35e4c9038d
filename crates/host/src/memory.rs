//! How much memory this process can take before it, or a target beside it, is killed for that.

use std::path::{Path, PathBuf};

use crate::Host;

impl Host {
    /// The least that is left below the limit of our cgroup or of one above it. File pages count as free, since
    /// the kernel drops them first.
    pub fn memory_headroom(&self) -> Option<u64> {
        let (unified, own) = self.cgroup_mounts("memory").ok()?;
        let (limit, used) =
            if own.is_some() { ("memory.limit_in_bytes", "total_rss ") } else { ("memory.max", "anon ") };
        let memberships: String = self.value("proc/self/cgroup")?;
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_wanted = if own.is_some() {
                controllers.split(',').any(|name| name == "memory")
            } else {
                controllers.is_empty()
            };
            is_wanted.then(|| PathBuf::from(path.trim_start_matches('/')))
        })?;
        let mount = own.or(unified)?;
        let left = |cgroup: &Path| {
            let read = |name: &str| std::fs::read_to_string(mount.join(cgroup).join(name)).ok();
            let limit: u64 = read(limit)?.trim().parse().ok()?;
            let used: u64 =
                read("memory.stat")?.lines().find_map(|line| line.strip_prefix(used))?.parse().ok()?;
            Some(limit.saturating_sub(used))
        };
        path.ancestors().filter_map(left).min()
    }

    /// Sets how readily the kernel kills this process when memory runs out, from -1000 to 1000, and returns the
    /// previous value.
    pub fn replace_oom_score(&self, score: i32) -> Option<i32> {
        const FILE: &str = "proc/self/oom_score_adj";
        let before = self.value(FILE)?;
        std::fs::write(self.path(FILE), score.to_string()).ok().map(|()| before)
    }
}

#[cfg(test)]
mod tests {
    use crate::fake;

    #[test]
    fn the_tightest_limit_above_us_counts() {
        let (_root, host) = fake(&[
            ("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"),
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/memory.max", "1000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 900\nfile 80\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/app/memory.stat", "anon 500\n"),
        ]);
        assert_eq!(host.memory_headroom(), Some(100));
    }
}
