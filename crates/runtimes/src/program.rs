//! The file that a runtime is in.

use std::ops::Range;

use stallscope_binaries::Binary;
use stallscope_types::ElfAddress;

/// What is asked of such a file. The methods are those of [`Binary`].
pub trait Program {
    /// The address of each of `names` that it exports.
    fn exported(&self, names: &[&str]) -> Vec<Option<ElfAddress>>;

    /// The address of a symbol that it does not export.
    fn private_symbol(&self, name: &str) -> Option<ElfAddress>;

    /// The address of a section.
    fn section_address(&self, name: &str) -> Option<ElfAddress>;

    /// What so many bytes at `address` hold when the file is loaded.
    fn initial_bytes(&self, address: ElfAddress, length: usize) -> Option<Vec<u8>>;

    /// The bounds of the function at `start`, and of the parts that the compiler has moved out of it.
    fn function_parts(&self, start: ElfAddress) -> Vec<Range<ElfAddress>>;
}

impl Program for Binary {
    fn exported(&self, names: &[&str]) -> Vec<Option<ElfAddress>> {
        self.exported(names)
    }

    fn private_symbol(&self, name: &str) -> Option<ElfAddress> {
        self.private_symbol(name)
    }

    fn section_address(&self, name: &str) -> Option<ElfAddress> {
        self.section_address(name)
    }

    fn initial_bytes(&self, address: ElfAddress, length: usize) -> Option<Vec<u8>> {
        self.initial_bytes(address, length)
    }

    fn function_parts(&self, start: ElfAddress) -> Vec<Range<ElfAddress>> {
        self.function_parts(start)
    }
}
