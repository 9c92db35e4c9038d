//! The use of NVIDIA GPUs, from the driver's library if it is installed.
//!
//! Each metric is asked for by itself, and left out if the GPU or the driver does not have it.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use stallscope_host::Host;
use stallscope_recording::{GpuMetric, GpuUse, GpuUser};
use stallscope_types::{Pid, Timestamp};

const GPM: [(GpmMetricId, GpuMetric); 4] = [
    (GpmMetricId::SmUtil, GpuMetric::SmActive),
    (GpmMetricId::SmOccupancy, GpuMetric::SmOccupancy),
    (GpmMetricId::AnyTensorUtil, GpuMetric::TensorActive),
    (GpmMetricId::DramBwUtil, GpuMetric::DramBandwidth),
];
/// Two samples of GPM must be further apart than this.
const GPM_GAP: Duration = Duration::from_millis(100);
/// The driver samples each process at least this often, so a shorter look back could miss one.
const PROCESS_WINDOW: Duration = Duration::from_secs(1);

static LIBRARY: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

pub(super) struct Card {
    device: Device<'static>,
    id: String,
    name: String,
    has_gpm: bool,
    sample: Option<GpmSample<'static>>,
}

impl Card {
    pub(super) fn all() -> Vec<Self> {
        let Some(library) = LIBRARY.as_ref() else { return Vec::new() };
        let open = |index: u32| {
            let device = library.device_by_index(index).ok()?;
            let id = device.pci_info().map_or(format!("nvidia{index}"), |pci| {
                format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)
            });
            let (name, has_gpm) =
                (device.name().unwrap_or("NVIDIA GPU".into()), device.gpm_support().unwrap_or(false));
            Some(Self { device, id, name, has_gpm, sample: None })
        };
        (0..library.device_count().unwrap_or(0)).filter_map(open).collect()
    }

    /// The use since the last call, which was at `from`.
    pub(super) fn read(&mut self, host: &Host, from: Timestamp, to: Timestamp) -> GpuUse {
        let (rates, memory) = (self.device.utilization_rates().ok(), self.device.memory_info().ok());
        let metrics = [
            (GpuMetric::Busy, rates.as_ref().map(|rates| f64::from(rates.gpu) / 100.0)),
            (GpuMetric::MemoryBusy, rates.map(|rates| f64::from(rates.memory) / 100.0)),
            (GpuMetric::Memory, memory.as_ref().map(|memory| memory.used as f64)),
            (GpuMetric::MemoryTotal, memory.map(|memory| memory.total as f64)),
            (
                GpuMetric::Power,
                self.device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
            ),
        ];
        let mut metrics: Vec<_> =
            metrics.into_iter().filter_map(|(metric, value)| Some((metric, value?))).collect();
        metrics.extend(self.gpm(to.since(from)).into_iter().flatten());
        let users = self.users(host, to.since(from));
        GpuUse {
            id: self.id.clone(),
            name: self.name.clone(),
            source: "nvml".into(),
            from,
            to,
            metrics,
            users,
        }
    }

    fn gpm(&mut self, elapsed: Duration) -> Option<Vec<(GpuMetric, f64)>> {
        let earlier = std::mem::replace(
            &mut self.sample,
            self.has_gpm.then(|| self.device.gpm_sample().ok()).flatten(),
        );
        let earlier = earlier.filter(|_| elapsed > GPM_GAP)?;
        let results =
            gpm_metrics_get(earlier.nvml(), &earlier, self.sample.as_ref()?, &GPM.map(|(id, _)| id)).ok()?;
        let shares = GPM
            .into_iter()
            .zip(results)
            .filter_map(|((_, metric), result)| Some((metric, result.ok()?.value / 100.0)));
        Some(shares.filter(|(_, share)| share.is_finite()).collect())
    }

    fn users(&self, host: &Host, elapsed: Duration) -> Vec<GpuUser> {
        let mut users = BTreeMap::<u32, (Option<u64>, Vec<u32>)>::new();
        let lists = [self.device.running_compute_processes(), self.device.running_graphics_processes()];
        for list in lists.into_iter().flatten() {
            // Both lists give all of a process's memory, with an entry for each MIG instance that it uses.
            for process in &list {
                let own = list.iter().filter(|other| other.pid == process.pid).filter_map(|other| {
                    if let UsedGpuMemory::Used(bytes) = other.used_gpu_memory { Some(bytes) } else { None }
                });
                users.entry(process.pid).or_default().0 = own.reduce(u64::saturating_add);
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let samples = match self
            .device
            .process_utilization_stats(now.saturating_sub(elapsed.max(PROCESS_WINDOW)).as_micros() as u64)
        {
            Err(NvmlError::NotFound) => Some(Vec::new()),
            other => other.ok(),
        };
        for sample in samples.iter().flatten().filter(|sample| sample.pid != 0) {
            users.entry(sample.pid).or_default().1.push(sample.sm_util.min(100));
        }
        let user = |(pid, (memory, percents)): (u32, (_, Vec<u32>))| {
            let (pid, process) = (Pid(pid), host.process(Pid(pid)));
            // In a container the driver's numbers may be the host's.
            let name = process
                .thread_name(pid.main_thread())
                .filter(|_| !process.descriptors_of(&["/dev/nvidia"]).is_empty());
            let busy = samples
                .as_ref()
                .map(|_| f64::from(percents.iter().sum::<u32>()) / 100.0 / percents.len().max(1) as f64);
            GpuUser { pid, name, busy, memory }
        };
        users.into_iter().map(user).collect()
    }
}
