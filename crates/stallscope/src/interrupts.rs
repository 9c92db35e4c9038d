//! Ending a measurement by a signal.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use stallscope_host::Host;

pub(crate) struct Interrupts(Arc<AtomicBool>);

impl Interrupts {
    /// Takes over Ctrl-C, SIGTERM and, unless this runs under nohup, the closing of the terminal.
    /// Launch a command first, so that it inherits the signals that we were told to ignore.
    pub(crate) fn catch(host: &Host) -> io::Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        let hangs_up = !host.own_process().status().is_ok_and(|status| status.ignores_hangup);
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangs_up.then_some(SIGHUP)) {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        // With a handler, passing `ulimit -f` is a failed write like any other, and not our death.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self(interrupted))
    }

    /// Whether one has come since the last call.
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}
