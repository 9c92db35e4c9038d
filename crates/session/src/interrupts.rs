//! The signals that end a measurement, and the one that suspends it.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};
use signal_hook::flag;
use stallscope_host::Host;

/// Ctrl-C, SIGTERM and the closing of the terminal.
#[derive(Default)]
pub struct Interrupts {
    any: Arc<AtomicBool>,
    ever: Arc<AtomicBool>,
    termination: Arc<AtomicBool>,
    keyboard: Arc<AtomicBool>,
    keystrokes: AtomicU32,
}

/// Handlers stay for good, so each is installed once.
fn install_once<T: Default>(
    state: &'static OnceLock<T>,
    install: impl FnOnce(&T) -> io::Result<()>,
) -> io::Result<&'static T> {
    let is_new = state.get().is_none();
    let state = state.get_or_init(T::default);
    if is_new { install(state).map(|()| state) } else { Ok(state) }
}

/// With a handler, passing `ulimit -f` is a failed write like any other, and not our death.
pub fn survive_size_limit() -> io::Result<()> {
    flag::register(SIGXFSZ, Arc::default()).map(drop)
}

fn is_ignored(signal: i32) -> bool {
    Host::system().own_process().status().is_ok_and(|status| status.ignores(signal))
}

impl Interrupts {
    /// Takes over Ctrl-C, SIGTERM and, unless this runs under nohup, the closing of the terminal.
    /// Launch a command first, so that it inherits the signals that we were told to ignore.
    pub fn catch() -> io::Result<&'static Self> {
        static INTERRUPTS: OnceLock<Interrupts> = OnceLock::new();
        install_once(&INTERRUPTS, |this| {
            flag::register(SIGINT, Arc::clone(&this.keyboard))?;
            flag::register(SIGTERM, Arc::clone(&this.termination))?;
            for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
                flag::register(signal, Arc::clone(&this.any))?;
                flag::register(signal, Arc::clone(&this.ever))?;
            }
            survive_size_limit()
        })
    }

    /// Whether one has come since the last call.
    pub fn take(&self) -> bool {
        self.keystrokes.fetch_add(self.keyboard.swap(false, Relaxed).into(), Relaxed);
        self.any.swap(false, Relaxed)
    }

    /// Whether one has come at all.
    pub fn has_come(&self) -> bool {
        self.ever.load(Relaxed)
    }

    /// Whether SIGTERM has come since the last call.
    pub(crate) fn take_termination(&self) -> bool {
        self.termination.swap(false, Relaxed)
    }

    /// How often [`take`](Self::take) has found that Ctrl-C was pressed.
    pub(crate) fn keystrokes(&self) -> u32 {
        self.keystrokes.load(Relaxed)
    }
}

#[derive(Default)]
struct Suspension {
    is_allowed: Arc<AtomicBool>,
    is_requested: Arc<AtomicBool>,
}

/// While this lives, Ctrl-Z only asks for a suspension. That comes when it is dropped.
pub struct DeferredSuspension(&'static Suspension);

impl DeferredSuspension {
    /// Takes over Ctrl-Z.
    pub fn begin() -> io::Result<Self> {
        static SUSPENSION: OnceLock<Suspension> = OnceLock::new();
        let state = install_once(&SUSPENSION, |this| {
            if is_ignored(SIGTSTP) {
                return Ok(());
            }
            flag::register(SIGTSTP, Arc::clone(&this.is_requested))?;
            flag::register_conditional_default(SIGTSTP, Arc::clone(&this.is_allowed)).map(drop)
        })?;
        state.is_requested.store(false, Relaxed);
        state.is_allowed.store(false, Relaxed);
        Ok(Self(state))
    }

    /// Whether it has been pressed.
    pub fn is_requested(&self) -> bool {
        self.0.is_requested.load(Relaxed)
    }
}

impl Drop for DeferredSuspension {
    fn drop(&mut self) {
        self.0.is_allowed.store(true, Relaxed);
        if self.is_requested() {
            // This fails only for a signal that it does not know.
            let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
        }
    }
}
