//! The three ways to say where an instruction is.
//!
//! A sample holds an [`Address`]. Its mapping turns that into a [`FileOffset`], and the file's
//! [`Segment`]s turn that into the [`ElfAddress`] that symbols and unwind tables use. The last two
//! are equal in most files from GNU ld and differ in those from lld and mold, so mixing them up
//! passes casual tests. Separate types make it a compile error.

use serde::{Deserialize, Serialize};

/// An address in a running process or kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub u64);

/// A position in a program file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileOffset(pub u64);

/// An address as the linker assigned it, before the loader moved the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ElfAddress(pub u64);

/// A run of a program file that is loaded as one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Segment {
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where the linker placed it.
    pub address: ElfAddress,
    /// Its length in bytes.
    pub size: u64,
}

impl Segment {
    /// The linker's address for `offset`, if this segment holds it.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        let inside = offset.0.checked_sub(self.offset.0).filter(|inside| *inside < self.size)?;
        self.address.0.checked_add(inside).map(ElfAddress)
    }

    /// The file position of `address`, if this segment holds it.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let inside = address.0.checked_sub(self.address.0).filter(|inside| *inside < self.size)?;
        self.offset.0.checked_add(inside).map(FileOffset)
    }
}

/// Where a kernel's code lay while it was recorded. Symbol files are checked against this.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelText {
    /// A symbol at the start of the code, `_text` or `_stext`.
    pub anchor: String,
    /// That symbol's address.
    pub start: Address,
    /// The end of the code, where the recorder measured it and did not merely pad it.
    pub end: Option<Address>,
}

/// An instruction set, as far as unwinding and address checks care.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// Anything else.
    Other,
}

impl Arch {
    /// The instruction set that `uname -m` calls `machine`.
    pub fn from_machine(machine: &str) -> Self {
        match machine {
            "x86_64" => Self::X86_64,
            "aarch64" | "arm64" => Self::Aarch64,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_translates_only_what_it_holds() {
        let text = Segment { offset: FileOffset(0x5c0), address: ElfAddress(0x2015c0), size: 0x100 };
        assert_eq!(text.address_of(FileOffset(0x5d0)), Some(ElfAddress(0x2015d0)));
        assert_eq!(text.offset_of(ElfAddress(0x2015d0)), Some(FileOffset(0x5d0)));
        assert_eq!(text.address_of(FileOffset(0x5bf)), None);
        assert_eq!(text.address_of(FileOffset(0x6c0)), None);
    }
}
