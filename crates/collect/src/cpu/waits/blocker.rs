//! From what the BPF program found out about a wait to what a recording says of it.

use rustix::fs::FileType;
use stallscope_bpf::sampler::{AwaitedObject, Blocking, Socket, Wait, Waker};
use stallscope_recording::{Blocker, FutexUse, SocketRole, WaitObject};

/// The bits of a futex's operation that are not flags.
const FUTEX_COMMAND: u32 = 0x7f;
const FUTEX_WAIT: u32 = 0;
const FUTEX_LOCK_PI: [u32; 2] = [6, 13];
/// The value of glibc's mutex while it is locked and has waiters.
const CONTENDED: u32 = 2;

pub(super) fn of(wait: &Wait<'_>) -> Blocker {
    let is_uninterruptible = wait.blocking() == Blocking::Uninterruptible;
    match wait.awaited() {
        _ if wait.blocking() == Blocking::Stopped => {
            Blocker { object: WaitObject::Stopped, ..Blocker::default() }
        }
        None => Blocker { is_uninterruptible, ..Blocker::default() },
        Some(awaited) => Blocker {
            call: awaited.call.unwrap_or_default().to_owned(),
            is_fault: awaited.is_fault,
            is_uninterruptible,
            wants_to_write: awaited.wants_to_write,
            object: awaited.object.map(|found| object(wait, found)).unwrap_or_default(),
        },
    }
}

fn object(wait: &Wait<'_>, object: AwaitedObject) -> WaitObject {
    match object {
        AwaitedObject::File { path, kind: FileType::Fifo, inode } if path.is_empty() => {
            WaitObject::Pipe(format!("pipe:[{inode}]"))
        }
        AwaitedObject::File { path, kind: FileType::Fifo, .. } => WaitObject::Pipe(path),
        AwaitedObject::File { path, kind: FileType::CharacterDevice, .. } => WaitObject::Device(path),
        AwaitedObject::File { path, .. } if !path.contains('/') => WaitObject::Notifier(path),
        AwaitedObject::File { path, .. } | AwaitedObject::Path(path) => WaitObject::File(path),
        AwaitedObject::Socket(found) => socket(found),
        AwaitedObject::Futex { address, operation, value } => {
            let command = operation & FUTEX_COMMAND;
            let usage = match command {
                _ if (command, value) == (FUTEX_WAIT, CONTENDED) || FUTEX_LOCK_PI.contains(&command) => {
                    FutexUse::Mutex
                }
                _ if wait.waker().is_some_and(|waker| waker.is_exiting) => FutexUse::Join,
                _ => FutexUse::Unknown,
            };
            WaitObject::Futex { address, variable: None, usage }
        }
    }
}

fn socket(Socket { is_listening, has_peer, is_accepted, spoke_last, addresses, name }: Socket) -> WaitObject {
    let role = match addresses {
        _ if is_listening || !has_peer => SocketRole::Listening,
        _ if is_accepted => SocketRole::Accepted,
        None if name.is_empty() => SocketRole::Paired,
        _ if spoke_last => SocketRole::Unanswered,
        _ => SocketRole::Connected,
    };
    let (address, peer) = match addresses {
        Some((own, _)) if role == SocketRole::Listening => (own.to_string(), String::new()),
        Some((own, peer)) => (own.to_string(), peer.to_string()),
        None if role == SocketRole::Connected => (String::new(), name),
        None => (name, String::new()),
    };
    WaitObject::Socket { role, address, peer }
}

/// The waker of `wait`, unless that only happened to be on the CPU, or only sent a signal.
pub(super) fn true_waker(wait: &Wait<'_>) -> Option<Waker> {
    let waker = wait.waker()?;
    let is_true = match (wait.awaited().and_then(|awaited| awaited.object), waker.interrupted_on_port) {
        (Some(AwaitedObject::Socket(Socket { addresses: Some((own, peer)), .. })), Some(port)) => {
            peer.port() == port && (peer.ip().is_loopback() || peer.ip() == own.ip())
        }
        (_, Some(_)) => false,
        (Some(AwaitedObject::Futex { .. }), None) => {
            waker.is_exiting || waker.call.is_some_and(|call| call.starts_with("futex"))
        }
        (_, None) => true,
    };
    is_true.then_some(waker)
}
