//! What to call the thing that a wait is on.

use stallscope_recording::{Blocker, FutexUse, SocketRole, WaitObject};

/// Its path, peer or variable. Idle threads are many, so for those one that `is_idle` leaves out what only tells them apart.
pub(crate) fn describe(blocker: &Blocker, is_idle: bool) -> Option<String> {
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    match &blocker.object {
        WaitObject::Unnamed | WaitObject::Notifier(_) => None,
        WaitObject::Pipe(name) if is_idle && !name.starts_with('/') => None,
        WaitObject::File(path) | WaitObject::Device(path) | WaitObject::Pipe(path) => known(path),
        WaitObject::Socket { role: SocketRole::Accepted, address, peer } if is_idle || peer.is_empty() => {
            known(address).map(|address| format!("clients of {address}"))
        }
        WaitObject::Socket { address, peer, .. } => known(peer).or_else(|| known(address)),
        WaitObject::Futex { variable: Some(name), .. } => known(name),
        // Other locks wait on several addresses, or on one for each thread.
        WaitObject::Futex { address, usage, .. } => {
            (!is_idle && *usage == FutexUse::Mutex).then(|| format!("{:#x}", address.0))
        }
        WaitObject::Stopped => Some("a stop by a signal, a debugger or the freezer".to_owned()),
    }
}
