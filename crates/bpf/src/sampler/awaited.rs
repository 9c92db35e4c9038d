//! The reader's side of `awaited.h`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use rustix::fs::FileType;
use stallscope_types::Address;
use syscalls::Sysno;

use super::layout::split;

const OPEN_FILE: u16 = 1;
const GIVEN_PATH: u16 = 2;
const SOCKET: u16 = 3;
const FAULTED_MEMORY: u16 = 4;

const REACHES_ROOT: u16 = 1;
const WANTS_TO_WRITE: u16 = 2;
const IS_LISTENING: u16 = 4;
const IS_ACCEPTED: u16 = 8;
const HAS_PEER: u16 = 16;
const SPOKE_LAST: u16 = 32;
const NO_CALL: i32 = -1;

/// The system calls that have each role, in the order of `enum role`. An architecture has only some of them.
/// `execve` has none, because its path may by then point into the new program's memory.
const ROLES: [&str; 6] = [
    "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 sendfile copy_file_range fsync fdatasync \
     sync_file_range syncfs fallocate ftruncate readahead fadvise64 getdents64 lseek fstat ioctl flock fcntl accept accept4 \
     connect recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg shutdown",
    "open creat stat lstat access readlink unlink rename mkdir rmdir truncate statfs",
    "openat openat2 newfstatat fstatat statx faccessat faccessat2 readlinkat unlinkat renameat renameat2 mkdirat linkat",
    "poll ppoll select pselect6",
    "epoll_wait epoll_pwait epoll_pwait2",
    "futex",
];

/// The number of each system call that has a role, and that of the role.
pub(super) fn roles() -> impl Iterator<Item = (u32, u32)> {
    (1..).zip(ROLES).flat_map(|(role, names)| {
        names
            .split(' ')
            .filter_map(move |name| Some((name.parse::<Sysno>().ok()?.id().cast_unsigned(), role)))
    })
}

pub(super) fn call_name(number: i32) -> Option<&'static str> {
    Some(Sysno::new(number.try_into().ok()?)?.name())
}

pub(super) fn until_zero(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    arguments: [u64; 3],
    inode: u64,
    call: i32,
    object: u16,
    flags: u16,
    mode: u16,
    family: u16,
    port: u16,
    peer_port: u16,
    address: [u8; 16],
    peer_address: [u8; 16],
    text_bytes: u64,
}

/// What a blocked thread waits for.
#[derive(Clone, Debug)]
pub struct Awaited {
    /// The system call that it is in.
    pub call: Option<&'static str>,
    /// Whether it is in a page fault.
    pub is_fault: bool,
    /// Whether it polls only for room to write.
    pub wants_to_write: bool,
    /// What that concerns.
    pub object: Option<AwaitedObject>,
}

/// What the arguments of a system call name.
#[derive(Clone, Debug)]
pub enum AwaitedObject {
    /// A file that is open or mapped.
    File {
        /// Its path as the process sees it, or the kernel's name for one that has none, such as `[eventfd]`.
        path: String,
        /// Its type.
        kind: FileType,
        /// Its inode.
        inode: u64,
    },
    /// A path as the program gave it.
    Path(String),
    /// A socket.
    Socket(Socket),
    /// A futex.
    Futex {
        /// Its address.
        address: Address,
        /// The operation, with its flags.
        operation: u32,
        /// The value that it had.
        value: u32,
    },
}

/// One end of a connection.
#[derive(Clone, Debug)]
pub struct Socket {
    /// Whether it waits for connections.
    pub is_listening: bool,
    /// Whether it has another end.
    pub has_peer: bool,
    /// Whether that end began the connection.
    pub is_accepted: bool,
    /// Whether this end has sent data since it last received any, for TCP.
    pub spoke_last: bool,
    /// The addresses of this end and of the other, for IP.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// The name at which the server listens, for a Unix socket that has one. An abstract one starts with `@`.
    pub name: String,
}

impl Layout {
    fn socket(&self, name: &[u8]) -> Socket {
        let address = |bytes: [u8; 16], port| {
            let ip: IpAddr = match i32::from(self.family) {
                libc::AF_INET => Ipv4Addr::from(*bytes.first_chunk::<4>()?).into(),
                libc::AF_INET6 => Ipv6Addr::from(bytes).to_canonical(),
                _ => return None,
            };
            Some(SocketAddr::new(ip, port))
        };
        Socket {
            is_listening: self.flags & IS_LISTENING != 0,
            has_peer: self.flags & HAS_PEER != 0,
            is_accepted: self.flags & IS_ACCEPTED != 0,
            spoke_last: self.flags & SPOKE_LAST != 0,
            addresses: address(self.address, self.port).zip(address(self.peer_address, self.peer_port)),
            name: name
                .strip_prefix(b"\0")
                .map_or_else(|| until_zero(name), |rest| format!("@{}", until_zero(rest))),
        }
    }
}

/// Joins `parts`, which come from the end of the path.
fn path(parts: &[u8], reaches_root: bool) -> String {
    let parts: Vec<_> = parts.split_inclusive(|byte| *byte == 0).rev().map(until_zero).collect();
    match &parts[..] {
        _ if reaches_root => format!("/{}", parts.join("/")),
        [] | [_] => parts.concat(),
        _ => format!("…/{}", parts.join("/")),
    }
}

impl Awaited {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (fields, text) = split::<Layout>(bytes)?;
        let (call, [first, second, third]) = (call_name(fields.call), fields.arguments);
        let object = match fields.object {
            OPEN_FILE => Some(AwaitedObject::File {
                path: path(text, fields.flags & REACHES_ROOT != 0),
                kind: FileType::from_raw_mode(fields.mode.into()),
                inode: fields.inode,
            }),
            GIVEN_PATH => Some(AwaitedObject::Path(until_zero(text))),
            SOCKET => Some(AwaitedObject::Socket(fields.socket(text))),
            _ => (call == Some("futex")).then_some(AwaitedObject::Futex {
                address: Address(first),
                operation: second as u32,
                value: third as u32,
            }),
        };
        let is_fault = fields.call == NO_CALL && [OPEN_FILE, FAULTED_MEMORY].contains(&fields.object);
        Some(Self { call, is_fault, wants_to_write: fields.flags & WANTS_TO_WRITE != 0, object })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_put_in_order_and_one_that_was_cut_says_so() {
        assert_eq!(path(b"big.db\0lib\0var\0", true), "/var/lib/big.db");
        assert_eq!(path(b"big.db\0lib\0", false), "…/lib/big.db");
        assert_eq!([path(b"", true), path(b"[eventfd]\0", false)], ["/", "[eventfd]"]);
    }

    #[test]
    fn every_role_has_a_call_on_this_architecture() {
        let roles: Vec<_> = roles().collect();
        assert!((1..=6).all(|wanted| roles.iter().any(|(_, role)| *role == wanted)));
        assert!(
            roles.contains(&(libc::SYS_fdatasync as u32, 1)) && roles.contains(&(libc::SYS_futex as u32, 6))
        );
    }
}
