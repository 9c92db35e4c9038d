//! The use of AMD, Intel and Arm GPUs, summed over their drivers' clients.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use stallscope_host::{DRM_DIRECTORIES, DrmClient, DrmEngine, Host};
use stallscope_recording::{GpuMetric, GpuUse, GpuUser};
use stallscope_types::{Pid, Timestamp};

/// Looking through every descriptor of every process may take one part in so many of our time.
const SEARCH_SHARE: u32 = 500;
/// Programs open their GPU early, so a new process is looked through at each of so many readings.
const READINGS_OF_A_NEW_PROCESS: u32 = 40;
/// These open devices for others, and keep a descriptor.
const SEAT_MANAGERS: [&str; 4] = ["systemd", "systemd-logind", "elogind", "seatd"];

/// A device, and a client's id or, if the driver gives none, its process and descriptor.
type Key = (String, Result<u64, (Pid, u32)>);

pub(super) struct Drm {
    host: Host,
    processes: BTreeMap<Pid, DrmProcess>,
    next_search: Instant,
    /// The highest totals so far. A driver's may dip for a while.
    clients: BTreeMap<Key, (Pid, DrmClient)>,
}

#[derive(Default)]
struct DrmProcess {
    descriptors: Vec<u32>,
    is_seat_manager: bool,
    searches_due: u32,
}

/// A total that falls by half has not dipped, but wrapped or been reset.
fn highest(old: Option<u64>, new: Option<u64>) -> Option<u64> {
    new.max(old.filter(|old| new.is_none_or(|new| new >= old / 2)))
}

/// The share of a class of engines that a client used.
fn share(before: &DrmEngine, now: &DrmEngine, elapsed: Duration) -> Option<f64> {
    let growth = |field: fn(&DrmEngine) -> Option<u64>| {
        Some(field(now)?.saturating_sub(field(before).unwrap_or(0)) as f64)
    };
    let by_time = growth(|engine| engine.busy).map(|busy| busy / elapsed.as_nanos() as f64);
    let possible = before
        .total_cycles
        .and(growth(|engine| engine.total_cycles))
        .or(now.max_hertz.map(|hertz| hertz as f64 * elapsed.as_secs_f64()));
    let by_cycles = growth(|engine| engine.cycles).zip(possible).map(|(cycles, possible)| cycles / possible);
    by_time
        .or(by_cycles)
        .map(|share| share / now.capacity.unwrap_or(1) as f64)
        .filter(|share| share.is_finite())
}

#[derive(Default)]
struct Shares(BTreeMap<String, f64>);

impl Shares {
    fn add(&mut self, engine: &str, share: f64) {
        let sum = self.0.entry(engine.to_owned()).or_default();
        // Work is often booked when it ends, so an interval can hold more than its length.
        *sum = (*sum + share).min(1.0);
    }

    fn busiest(&self) -> Option<f64> {
        self.0.values().copied().reduce(f64::max)
    }
}

impl Drm {
    pub(super) fn open(host: &Host) -> Option<Self> {
        host.has_drm_devices().then(|| Self {
            host: host.clone(),
            processes: BTreeMap::new(),
            next_search: Instant::now(),
            clients: BTreeMap::new(),
        })
    }

    fn search(&mut self) {
        let (started, mut known) = (Instant::now(), std::mem::take(&mut self.processes));
        let is_due = started >= self.next_search;
        let searches_due = if known.is_empty() { 0 } else { READINGS_OF_A_NEW_PROCESS };
        for pid in self.host.processes().into_iter().flatten() {
            let mut entry =
                known.remove(&pid).unwrap_or(DrmProcess { searches_due, ..DrmProcess::default() });
            if is_due || entry.searches_due > 0 {
                let process = self.host.process(pid);
                entry.searches_due = entry.searches_due.saturating_sub(1);
                entry.descriptors = process.descriptors_of(&DRM_DIRECTORIES);
                entry.is_seat_manager = !entry.descriptors.is_empty()
                    && process
                        .thread_name(pid.main_thread())
                        .is_some_and(|name| SEAT_MANAGERS.contains(&name.as_str()));
            }
            self.processes.insert(pid, entry);
        }
        if is_due {
            self.next_search = started + started.elapsed() * SEARCH_SHARE;
        }
    }

    /// A shared client goes to the first that has it.
    fn descriptors(&self) -> Vec<(Pid, u32)> {
        let mut with_devices: Vec<_> =
            self.processes.iter().filter(|(_, entry)| !entry.descriptors.is_empty()).collect();
        with_devices.sort_by_key(|(_, entry)| entry.is_seat_manager);
        with_devices
            .into_iter()
            .flat_map(|(pid, entry)| entry.descriptors.iter().map(|descriptor| (*pid, *descriptor)))
            .collect()
    }

    /// The use since the last call, which was at `from`. A client's time counts from the first call that sees it.
    pub(super) fn read(&mut self, from: Timestamp, to: Timestamp) -> Vec<GpuUse> {
        self.search();
        let before = std::mem::take(&mut self.clients);
        for (pid, descriptor) in self.descriptors() {
            let Some(mut client) = self.host.process(pid).drm_client(descriptor) else { continue };
            let key = (
                client.device.as_ref().unwrap_or(&client.driver).clone(),
                client.id.ok_or((pid, descriptor)),
            );
            for (name, old) in before.get(&key).iter().flat_map(|(_, client)| &client.engines) {
                let new = client.engines.entry(name.clone()).or_insert(*old);
                (new.busy, new.cycles) = (highest(old.busy, new.busy), highest(old.cycles, new.cycles));
            }
            self.clients.entry(key).or_insert((pid, client));
        }
        let all: Vec<_> = self.clients.iter().collect();
        let device = |clients: &[(&Key, &(Pid, DrmClient))]| {
            let (mut engines, mut users) = (Shares::default(), BTreeMap::<Pid, (Shares, Option<u64>)>::new());
            for (key, (pid, client)) in clients {
                let (own, memory) = users.entry(*pid).or_default();
                *memory = memory.iter().copied().chain(client.memory).reduce(u64::saturating_add);
                for (name, engine) in &client.engines {
                    // amdgpu leaves out an engine until the client has used it.
                    let earlier = before
                        .get(*key)
                        .map(|(_, client)| client.engines.get(name).copied().unwrap_or_default());
                    if let Some(share) = earlier.and_then(|earlier| share(&earlier, engine, to.since(from))) {
                        engines.add(name, share);
                        own.add(name, share);
                    }
                }
            }
            let memory = users.values().filter_map(|(_, memory)| *memory).reduce(u64::saturating_add);
            let mut metrics = Vec::from_iter(engines.busiest().map(|busy| (GpuMetric::Busy, busy)));
            metrics.extend(engines.0.into_iter().map(|(name, share)| (GpuMetric::Engine(name), share)));
            metrics.extend(memory.map(|bytes| (GpuMetric::Memory, bytes as f64)));
            let user = |(pid, (own, memory)): (Pid, (Shares, _))| GpuUser {
                pid,
                name: self.host.process(pid).thread_name(pid.main_thread()),
                busy: own.busiest(),
                memory,
            };
            let ((id, _), (_, first)) = clients[0];
            GpuUse {
                id: id.clone(),
                name: first.driver.clone(),
                source: "fdinfo".into(),
                from,
                to,
                metrics,
                users: users.into_iter().map(user).collect(),
            }
        };
        all.chunk_by(|a, b| a.0.0 == b.0.0).map(device).filter(|used| !used.metrics.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Synthetic files in the form that each driver prints. `@` is the total that grows, and `#` a clock.
    const AMDGPU: &str = "pos:\t0\nflags:\t02100002\ndrm-driver:\tamdgpu\ndrm-client-id:\tID\ndrm-pdev:\t0000:03:00.0\npasid:\t32771\n\
        drm-memory-vram:\t2048 KiB\ndrm-memory-gtt: \t1024 KiB\ndrm-memory-cpu: \t0 KiB\namd-evicted-vram:\t64 KiB\n\
        drm-total-vram:\t8 MiB\ndrm-resident-vram:\t2 MiB\ndrm-shared-vram:\t1 MiB\ndrm-engine-gfx:\t@ ns\n";
    const I915: &str = "drm-driver:     i915\ndrm-pdev:       0000:00:02.0\ndrm-client-id:  ID\ndrm-engine-render:      0 ns\n\
        drm-engine-video:       @ ns\ndrm-engine-capacity-video:   2\n";
    const XE: &str = "drm-driver:\txe\ndrm-client-id:\tID\ndrm-pdev:\t0000:04:00.0\ndrm-total-system:\t4096\ndrm-total-vram0:\t20 KiB\n\
        drm-cycles-ccs:\t@\ndrm-total-cycles-ccs:\t#\ndrm-engine-capacity-ccs:\t4\n";
    const PANFROST: &str = "drm-driver:\tpanfrost\ndrm-client-id:\tID\ndrm-engine-fragment:\t@ ns\ndrm-cycles-fragment:\t7\n\
        drm-maxfreq-fragment:\t800000000 Hz\ndrm-curfreq-fragment:\t400000000 Hz\ndrm-total-memory:\t3 MiB\ndrm-resident-memory:\t1 MiB\n";
    const CYCLES_ONLY: &str =
        "drm-driver:\tmsm\ndrm-client-id:\tID\ndrm-cycles-gpu:\t@\ndrm-maxfreq-gpu:\t500 MHz\n";

    /// Reads once a second while each client's total goes through `millions`. A client is a process, a descriptor and an id.
    fn readings(form: &str, clients: &[(u32, u32, u32)], millions: &[u64]) -> Vec<Vec<GpuUse>> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("sys/class/drm/renderD128")).unwrap();
        for (pid, descriptor, _) in clients {
            let process = root.path().join(format!("proc/{pid}"));
            ["fd", "fdinfo"].iter().for_each(|name| fs::create_dir_all(process.join(name)).unwrap());
            std::os::unix::fs::symlink("/dev/dri/renderD128", process.join(format!("fd/{descriptor}")))
                .unwrap();
        }
        let mut drm = Drm::open(&Host::at(root.path())).unwrap();
        let read = |(second, total): (u64, &u64)| {
            for (pid, descriptor, id) in clients {
                let text = form
                    .replace("ID", &id.to_string())
                    .replace('@', &format!("{total}000000"))
                    .replace('#', &format!("{second}00000000"));
                fs::write(root.path().join(format!("proc/{pid}/fdinfo/{descriptor}")), text).unwrap();
            }
            drm.read(Timestamp((second - 1) * 1_000_000_000), Timestamp(second * 1_000_000_000))
        };
        (1..).zip(millions).map(read).collect()
    }

    fn metrics(used: &[GpuUse]) -> String {
        let all = used.iter().flat_map(|used| &used.metrics);
        all.map(|(metric, value)| format!("{}={value}", metric.code())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_drivers_form_gives_its_use() {
        for (form, id, expected) in [
            (AMDGPU, "0000:03:00.0", "busy=0.25 engine_gfx=0.25 memory_bytes=3145728"),
            (I915, "0000:00:02.0", "busy=0.125 engine_render=0 engine_video=0.125"),
            (XE, "0000:04:00.0", "busy=0.625 engine_ccs=0.625 memory_bytes=24576"),
            (PANFROST, "panfrost", "busy=0.25 engine_fragment=0.25 memory_bytes=1048576"),
            (CYCLES_ONLY, "msm", "busy=0.5 engine_gpu=0.5"),
        ] {
            let used = &readings(form, &[(10, 3, 1)], &[9000, 9250])[1];
            assert_eq!((used[0].id.as_str(), metrics(used).as_str()), (id, expected));
        }
    }

    #[test]
    fn a_client_that_descriptors_and_processes_share_counts_once() {
        let used = &readings(AMDGPU, &[(10, 3, 1), (10, 4, 1), (11, 3, 1), (12, 3, 2)], &[0, 250])[1];
        assert_eq!(metrics(used), "busy=0.5 engine_gfx=0.5 memory_bytes=6291456");
        let users: Vec<_> = used[0].users.iter().map(|user| (user.pid.0, user.busy)).collect();
        assert_eq!(users, [(10, Some(0.25)), (12, Some(0.25))]);
    }

    #[test]
    fn a_total_that_dips_counts_again_only_above_its_peak() {
        let all = readings(CYCLES_ONLY, &[(10, 3, 1)], &[500, 400, 625]);
        assert_eq!(
            all.iter().map(|used| metrics(used)).collect::<Vec<_>>(),
            ["", "busy=0 engine_gpu=0", "busy=0.25 engine_gpu=0.25"]
        );
    }

    #[test]
    fn a_total_that_wraps_counts_on() {
        assert_eq!(
            metrics(&readings(CYCLES_ONLY, &[(10, 3, 1)], &[4200, 10, 135])[2]),
            "busy=0.25 engine_gpu=0.25"
        );
    }

    #[test]
    fn a_new_program_is_found_at_once_and_preferred_to_the_keeper_of_its_descriptor() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("sys/class/drm/renderD128")).unwrap();
        let start = |pid: u32, name: &str| {
            let (process, task) = (root.path().join(format!("proc/{pid}")), format!("task/{pid}"));
            ["fd", "fdinfo", &task].iter().for_each(|name| fs::create_dir_all(process.join(name)).unwrap());
            std::os::unix::fs::symlink("/dev/dri/card0", process.join("fd/3")).unwrap();
            fs::write(process.join("fdinfo/3"), AMDGPU.replace("ID", "1")).unwrap();
            fs::write(process.join(task).join("comm"), name).unwrap();
        };
        let mut drm = Drm::open(&Host::at(root.path())).unwrap();
        for (pid, name) in [(1, "systemd\n"), (20, "game\n")] {
            start(pid, name);
            assert_eq!(drm.read(Timestamp(0), Timestamp(1))[0].users[0].pid, Pid(pid));
            drm.next_search += Duration::from_secs(3600);
        }
    }

    #[test]
    fn a_driver_without_statistics_gives_no_zeros() {
        assert_eq!(readings("drm-driver:\tnouveau\ndrm-client-id:\tID\n", &[(10, 3, 1)], &[0, 0])[1], []);
    }
}
