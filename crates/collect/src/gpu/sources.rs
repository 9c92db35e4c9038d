//! The layers and the machine's GPUs, read together.

use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::Gpu;
use stallscope_types::Timestamp;

use super::devices::{DeviceWatch, READING_PERIOD};
use super::layers::Layers;

/// Where the data about GPUs comes from.
pub struct GpuSources {
    /// The layers, if a command is launched.
    pub layers: Option<Layers>,
    /// The machine's GPUs, if it has any.
    pub devices: Option<DeviceWatch>,
    pub(super) since: Timestamp,
}

impl GpuSources {
    /// Starts reading the machine's GPUs.
    pub fn start(host: &Host, layers: Option<Layers>) -> Self {
        Self { layers, devices: DeviceWatch::start(host, READING_PERIOD), since: now() }
    }

    /// Adds what has arrived to `gpu`, and returns the new problems.
    pub fn drain(&mut self, gpu: &mut Gpu) -> Vec<String> {
        gpu.devices.extend(self.devices.iter().flat_map(DeviceWatch::take));
        self.layers.as_mut().map(|layers| layers.drain(gpu)).unwrap_or_default()
    }
}
