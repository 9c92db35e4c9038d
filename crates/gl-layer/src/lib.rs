//! The library that is preloaded into OpenGL programs, to measure their frames.
//!
//! ```text
//! program -> dlsym, hooks -> current -> context -> queries, native   readings for the recorder
//!                                               -> monitors          our GL_AMD_performance_monitor
//!                                               -> hud
//! ```
//!
//! Three rules hold throughout. Nothing waits for the GPU or for the recorder. The program sees the GL
//! state that it would see without us. And until it makes a context current, nothing happens at all.
#![allow(unsafe_code)]

mod clock;
mod context;
mod current;
mod dlsym;
mod driver;
mod gl;
mod hooks;
mod hud;
mod linker;
mod list;
mod monitors;
mod native;
mod outbox;
mod queries;
mod window;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use stallscope_gl_channel::{Channel, PATH_VARIABLE, Settings};

/// The link to the recorder.
struct Session {
    channel: Channel,
    settings: Settings,
}

/// Without a recorder, every hook passes its call on.
fn session() -> Option<&'static Session> {
    static SESSION: LazyLock<Option<Session>> = LazyLock::new(|| {
        let file = File::options().read(true).write(true).open(std::env::var_os(PATH_VARIABLE)?).ok()?;
        let channel = Channel::map(&file)?;
        Some(Session { settings: channel.settings()?, channel })
    });
    SESSION.as_ref()
}

/// A panic must not reach the program. It poisons the lock that was held, and what that guards stays unused.
fn contain_panics<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()?
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = list::run_if_asked;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = current::release_rings;
