//! Short names for the cgroups of containers and services.

/// Each prefix that a runtime gives to a container's cgroup, and what to call that runtime.
const RUNTIMES: [(&str, &str); 6] = [
    ("docker-", "docker:"),
    ("cri-containerd-", "containerd:"),
    ("nerdctl-", "containerd:"),
    ("crio-", "crio:"),
    ("libpod-", "podman:"),
    ("", ""),
];
const CONTAINER_DIGITS: usize = 12;
const POD_DIGITS: usize = 8;

fn container(name: &str) -> Option<(&'static str, &str)> {
    // Under systemd, containerd may also write `slice:prefix:id`.
    let name = name.rsplit(':').next()?.trim_end_matches(".scope");
    RUNTIMES.into_iter().find_map(|(prefix, runtime)| {
        let id = name
            .strip_prefix(prefix)
            .filter(|id| id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        Some((runtime, &id[..CONTAINER_DIGITS]))
    })
}

fn pod(name: &str) -> Option<&str> {
    name.rsplit_once("pod")?
        .1
        .get(..POD_DIGITS)
        .filter(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// What people call the cgroup at `path`, such as `docker:0123456789ab`, `pod:01234567/0123456789ab` or `redis.service`.
pub(crate) fn short_name(path: &str) -> String {
    let names: Vec<&str> = path.split('/').collect();
    let pod = names.iter().rev().filter(|_| path.contains("kubepods")).find_map(|name| pod(name));
    let found = names.iter().enumerate().rev().find_map(|(index, name)| Some((index, container(name)?)));
    let unit = names.iter().rposition(|name| name.ends_with(".service") || name.ends_with(".scope"));
    match (found, pod, unit) {
        (Some((index, (runtime, id))), ..) => {
            let owner = match pod {
                Some(pod) => format!("pod:{pod}/"),
                None if runtime.is_empty() => format!("{}:", names[index.saturating_sub(1)]),
                None => runtime.to_owned(),
            };
            [&[format!("{owner}{id}").as_str()], &names[index + 1..]].concat().join("/")
        }
        (None, Some(pod), _) => format!("pod:{pod}"),
        (None, None, Some(index)) => names[index..].join("/").replace("\\x2d", "-"),
        _ => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_of_each_runtime_are_shortened_and_others_kept() {
        let id = "0123456789abcdef".repeat(4);
        for (path, expected) in [
            ("/docker/ID", "docker:0123456789ab"),
            ("/system.slice/docker-ID.scope/init", "docker:0123456789ab/init"),
            ("/machine.slice/libpod-ID.scope", "podman:0123456789ab"),
            ("/kubepods/burstable/pod1a2b3c4d-0000-4000-8000-000000000000/ID", "pod:1a2b3c4d/0123456789ab"),
            (
                "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1a2b3c4d_0000.slice/cri-containerd-ID.scope",
                "pod:1a2b3c4d/0123456789ab",
            ),
            (
                "/system.slice/containerd.service/kubepods-pod1a2b3c4d_0000.slice:cri-containerd:ID",
                "pod:1a2b3c4d/0123456789ab",
            ),
            ("/kubepods.slice/kubepods-pod1a2b3c4d_0000.slice", "pod:1a2b3c4d"),
            ("/system.slice/system-getty.slice/serial\\x2dgetty@1.service", "serial-getty@1.service"),
            ("/kubepods.slice", "/kubepods.slice"),
            ("/batch/podé", "/batch/podé"),
            ("/", "/"),
        ] {
            assert_eq!(short_name(&path.replace("ID", &id)), expected);
        }
    }
}
