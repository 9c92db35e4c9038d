//! What the layer says about one call.

/// A sample is followed by so many registers, in perf's order, and then by its stack from the stack pointer on.
pub const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 33 } else { 17 };
pub(crate) const WORDS: usize = 8;
/// Tells a message from words that the program has overwritten.
const MARK: u64 = 0xa110 << 48;

/// What a call did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It allocated a block, which is sampled.
    Allocated,
    /// It mapped anonymous memory, which is sampled.
    Mapped,
    /// It freed a block that was sampled.
    Freed,
    /// It unmapped memory.
    Unmapped,
    /// It moved or resized a mapping.
    Remapped,
    /// It set a seccomp filter, so its process will say no more.
    Confined,
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// What it did.
    pub kind: Kind,
    /// When, on the monotonic clock.
    pub time: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The memory.
    pub address: u64,
    /// Its bytes.
    pub size: u64,
    /// For a sample, the mean bytes between two; zero if it was certain to be taken.
    pub interval: u64,
    /// Where a mapping was before it moved. For a new one, an address in the allocator's code.
    pub other_address: u64,
    /// The bytes of a mapping before it was resized.
    pub other_size: u64,
    /// How many words follow.
    pub following: usize,
    /// Whether the stack goes on beyond those.
    pub is_cut: bool,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Allocated, Self::Mapped, Self::Freed, Self::Unmapped, Self::Remapped, Self::Confined];

    /// Whether it comes with a stack.
    pub fn is_sample(self) -> bool {
        matches!(self, Self::Allocated | Self::Mapped)
    }
}

impl Message {
    /// One that says no more than this.
    pub fn new(kind: Kind, time: u64, (pid, tid): (u32, u32), address: u64) -> Self {
        let (size, interval, other_address, other_size, following, is_cut) = Default::default();
        Self { kind, time, pid, tid, address, size, interval, other_address, other_size, following, is_cut }
    }

    pub(crate) fn encode(&self) -> [u64; WORDS] {
        let first = MARK | u64::from(self.is_cut) << 40 | (self.kind as u64) << 32 | self.following as u64;
        let task = u64::from(self.pid) << 32 | u64::from(self.tid);
        [first, self.time, task, self.address, self.size, self.interval, self.other_address, self.other_size]
    }

    pub(crate) fn decode(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let mut fields = [0; WORDS];
        fields.iter_mut().try_for_each(|field| words.next().map(|word| *field = word))?;
        let [first, time, task, address, size, interval, other_address, other_size] = fields;
        let kind = *Kind::ALL.get(usize::from((first >> 32) as u8)).filter(|_| first >> 48 << 48 == MARK)?;
        let (pid, tid, following, is_cut) =
            ((task >> 32) as u32, task as u32, first as u32 as usize, first >> 40 & 1 == 1);
        Some(Self {
            kind,
            time,
            pid,
            tid,
            address,
            size,
            interval,
            other_address,
            other_size,
            following,
            is_cut,
        })
    }
}
