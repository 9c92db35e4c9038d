//! Frames of OpenGL and Vulkan programs, and the use of whole GPUs.
//!
//! ```text
//! program with the layers -> layers  \
//!                                     pass -> Gpu
//!               nvml, drm -> devices /
//! ```

mod catalog;
mod devices;
mod drm;
mod layers;
mod manifest;
mod nvml;
mod pass;
mod sources;

pub use catalog::Catalog;
pub use devices::{DeviceWatch, NO_DEVICE, READING_PERIOD, is_fresh};
pub use layers::{LayerError, Layers, Libraries};
pub use pass::GpuPass;
pub use sources::GpuSources;
pub use stallscope_gpu_channel::{Boundary, Offer, Settings, is_default_counter, names_counter};
