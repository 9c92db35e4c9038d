//! Reading a process. Its pointers are plain numbers here, since any of them may be garbage.

use stallscope_types::{Address, Timestamp};

const PAGE: u64 = 4096;

/// The memory of a process.
pub trait Memory {
    /// Fills all of `bytes` from `address`, or fails.
    fn read(&self, address: Address, bytes: &mut [u8]) -> Option<()>;

    /// The moment that a read shows, on the clock of the samples.
    fn now(&self) -> Timestamp;
}

/// A copy of a structure.
pub(crate) struct Fields(pub(crate) Vec<u8>);

impl dyn Memory + '_ {
    /// The caller bounds `length`.
    pub(crate) fn fields(&self, address: u64, length: impl Into<u64>) -> Option<Fields> {
        let mut bytes = vec![0; length.into() as usize];
        self.read(Address(address), &mut bytes).map(|()| Fields(bytes))
    }

    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(Address(base.checked_add(offset)?), &mut bytes).map(|()| bytes)
    }

    pub(crate) fn word(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.array(base, offset.into()).map(u64::from_le_bytes)
    }

    /// A word that is not null.
    pub(crate) fn pointer(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.word(base, offset).filter(|word| *word != 0)
    }

    pub(crate) fn u32(&self, base: u64, offset: impl Into<u64>) -> Option<u32> {
        self.array(base, offset.into()).map(u32::from_le_bytes)
    }

    pub(crate) fn u16(&self, base: u64, offset: impl Into<u64>) -> Option<u16> {
        self.array(base, offset.into()).map(u16::from_le_bytes)
    }

    /// Up to `most` bytes, which stop at the end of the first page if the next is not there.
    pub(crate) fn up_to(&self, address: u64, most: u64) -> Option<Fields> {
        self.fields(address, most).or_else(|| self.fields(address, most.min(PAGE - address % PAGE)))
    }

    /// The first 128 bytes of a C string.
    pub(crate) fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, 128)?.0;
        Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into_owned())
    }
}

impl Fields {
    fn array<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }

    pub(crate) fn word(&self, offset: impl Into<u64>) -> Option<u64> {
        self.array(offset.into()).map(u64::from_le_bytes)
    }

    pub(crate) fn u32(&self, offset: impl Into<u64>) -> Option<u32> {
        self.array(offset.into()).map(u32::from_le_bytes)
    }

    pub(crate) fn u16(&self, offset: impl Into<u64>) -> Option<u16> {
        self.array(offset.into()).map(u16::from_le_bytes)
    }

    pub(crate) fn byte(&self, offset: impl Into<u64>) -> Option<u8> {
        self.0.get(offset.into() as usize).copied()
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }
}
