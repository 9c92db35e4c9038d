//! What the path of a cgroup says about its members, by the conventions of systemd, container runtimes and the kubelet.

const CONTAINER_ID_LENGTH: usize = 64;
/// With dashes, and without them as static pods have it.
const POD_ID_LENGTHS: [usize; 2] = [36, 32];

/// What Kubernetes calls a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KubernetesNames {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod.
    pub pod: String,
    /// The container.
    pub container: String,
}

/// The path of a cgroup from the root of its hierarchy.
#[derive(Clone, Copy, Debug)]
pub struct CgroupPath<'a>(&'a str);

impl<'a> CgroupPath<'a> {
    /// That of `path`, which may be empty.
    pub fn new(path: &'a str) -> Self {
        Self(path)
    }

    /// The id of the innermost container.
    pub fn container(self) -> Option<&'a str> {
        // CRI-O and podman put the container's monitor into a scope beside it, which has the same id.
        let names = self.0.rsplit('/').filter(|name| !name.contains("conmon"));
        let mut ids = names.filter_map(|name| name.trim_end_matches(".scope").rsplit(['-', ':']).next());
        ids.find(|id| id.len() == CONTAINER_ID_LENGTH && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// The uid of the pod.
    pub fn pod(self) -> Option<String> {
        let names = self.0.rsplit('/').filter(|_| self.0.contains("kubepods"));
        let mut ids = names
            .filter_map(|name| Some(name.split(".slice").next()?.rsplit_once("pod")?.1.replace('_', "-")));
        ids.find(|id| {
            POD_ID_LENGTHS.contains(&id.len()) && id.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit())
        })
    }

    /// The innermost service or scope of systemd, unless that only stands for a container.
    pub fn unit(self) -> Option<&'a str> {
        let unit = self.0.rsplit('/').find(|name| name.ends_with(".service") || name.ends_with(".scope"));
        unit.filter(|unit| Self(unit).container().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_and_cgroup_driver_gives_its_container_pod_and_unit() {
        let (id, uid) = ("0f".repeat(32), "5c1e6a2b-0d3f-4c7a-9b1e-2f4a6c8e0a1b");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (path, expected) in [
            ("/system.slice/redis.service".to_owned(), (false, false, Some("redis.service"))),
            (
                "/user.slice/user@1000.service/app.slice/foot.scope".to_owned(),
                (false, false, Some("foot.scope")),
            ),
            (format!("/system.slice/docker-{id}.scope"), (true, false, None)),
            (format!("/docker/{id}/system.slice/cron.service"), (true, false, Some("cron.service"))),
            (format!("/kubepods/besteffort/pod{uid}/{id}"), (true, true, None)),
            (
                format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
                (true, true, None),
            ),
            (format!("/kubepods.slice/{slice}:cri-containerd:{id}"), (true, true, None)),
            ("/".to_owned(), (false, false, None)),
        ] {
            let place = CgroupPath::new(&path);
            let (container, pod) = (expected.0.then_some(id.as_str()), expected.1.then_some(uid));
            assert_eq!(
                (place.container(), place.pod().as_deref(), place.unit()),
                (container, pod, expected.2),
                "{path}"
            );
        }
    }
}
