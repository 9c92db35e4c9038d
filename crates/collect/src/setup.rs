//! What every pass says about the machine and the time.

use std::time::SystemTime;

use stallscope_host::Host;
use stallscope_perf::live;
use stallscope_recording::{Machine, Origin, Setup};
use stallscope_types::Timestamp;

/// The circumstances of a pass that begins at `start`.
pub(crate) fn setup(host: &Host, target: String, start: Timestamp) -> Setup {
    let wall_time = SystemTime::now().checked_sub(live::now().since(start));
    let since_1970 = wall_time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let (hostname, kernel_release) = (host.hostname(), host.kernel_release());
    Setup {
        origin: Origin::Stallscope,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        target,
        machine: Machine { hostname, kernel_release, arch: Some(std::env::consts::ARCH.to_owned()) },
        start: Some(start),
        start_unix_ns: since_1970.and_then(|time| time.as_nanos().try_into().ok()),
    }
}
