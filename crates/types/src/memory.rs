//! What is known of one access to memory.

use serde::{Deserialize, Serialize};

/// What an instruction does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// It loads.
    Read,
    /// It stores.
    Write,
    /// Both, as atomic operations do.
    ReadWrite,
}

impl Direction {
    /// Whether it takes the cache line away from other cores.
    pub fn writes(self) -> bool {
        self != Self::Read
    }

    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::ReadWrite => "read-write",
        }
    }
}

/// Where the hardware says that a load's data came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Supplier {
    /// It does not say.
    #[default]
    Unknown,
    /// The core's own caches, a shared cache or memory.
    Ordinary,
    /// Another core's cache.
    Peer,
    /// Another core's cache, where the line was modified. Intel calls this HITM.
    ModifiedPeer,
}

/// Why a sample gives no access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum UnresolvedReason {
    /// The thread was not at an instruction that touches data.
    NoAccess,
    /// The registers that made the address have been overwritten since.
    RegistersLost,
    /// Several paths lead to the sampled instruction, so the one before it is not known.
    UnknownPath,
    /// The address needs a register that samples lack: a thread's base, or a vector.
    UnsampledRegister,
    /// The code is not at hand, or cannot be decoded.
    NoCode,
    /// The kernel made the access, and its variables are not the user's to move.
    InKernel,
}

impl UnresolvedReason {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::NoAccess => "no-access",
            Self::RegistersLost => "registers-lost",
            Self::UnknownPath => "unknown-path",
            Self::UnsampledRegister => "unsampled-register",
            Self::NoCode => "no-code",
            Self::InKernel => "in-kernel",
        }
    }
}
