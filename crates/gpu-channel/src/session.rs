//! A layer's link to the recorder.
#![allow(unsafe_code)]

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::Duration;

use crate::channel::Channel;
use crate::message::{Message, Settings};
use crate::outbox::Outbox;

/// The environment variable with the path of the memory.
pub const PATH_VARIABLE: &str = "STALLSCOPE_GPU";
/// If this one is set too, a preloaded layer lists what the drivers offer, and ends its process.
pub const LIST_VARIABLE: &str = "STALLSCOPE_GPU_LIST";

unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}

/// The link to the recorder.
pub struct Session {
    /// The shared memory.
    pub channel: Channel,
    /// What the recorder asks for.
    pub settings: Settings,
}

/// Without a recorder, a layer passes every call on.
pub fn session() -> Option<&'static Session> {
    static SESSION: LazyLock<Option<Session>> = LazyLock::new(|| {
        let file = File::options().read(true).write(true).open(std::env::var_os(PATH_VARIABLE)?).ok()?;
        let channel = Channel::map(&file)?;
        Some(Session { settings: channel.settings()?, channel })
    });
    SESSION.as_ref()
}

/// A panic must not reach the program. It poisons the lock that was held, and what that guards stays unused.
pub fn contain_panics<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()?
}

/// In a process that exists only to list counters, sends the `messages` and exits. In any other it does nothing.
pub fn answer_listing(messages: impl FnOnce() -> Vec<Message>) {
    if std::env::var_os(LIST_VARIABLE).is_none() {
        return;
    }
    let listed = contain_panics(|| {
        let mut outbox = Outbox::new(&session()?.channel);
        // A list can be longer than a ring. The wait is bounded in case the reader has died.
        let send = |message: Message| {
            (0..5000).any(|_| {
                outbox.send(&message) || {
                    std::thread::sleep(Duration::from_millis(1));
                    false
                }
            })
        };
        messages().into_iter().all(send).then_some(())
    });
    _exit(listed.is_none().into());
}
