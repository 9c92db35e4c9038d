//! Frames of OpenGL programs, and the use of whole GPUs.
//!
//! ```text
//! program with the GL layer -> layer  \
//!                                      pass -> Gpu
//!                nvml, drm -> devices /
//! ```

mod devices;
mod drm;
mod layer;
mod nvml;
mod pass;
mod sources;

pub use devices::{DeviceWatch, NO_DEVICE, READING_PERIOD, is_fresh};
pub use layer::{Catalog, Layer, LayerError};
pub use pass::GpuPass;
pub use sources::GpuSources;
pub use stallscope_gl_channel::{Boundary, Offer, Settings, is_default_counter, names_counter};
