//! A saved image of a process: as much of a runtime's file and of its memory as the runtime's reader has asked for.
//!
//! It is a series of records, each a tag, a number of 8 bytes, a length of 4, and so many bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use stallscope_runtimes::{Memory, Program};
use stallscope_types::{Address, ElfAddress, Tid, Timestamp};

const FILE: u8 = 0;
const SYMBOL: u8 = 1;
const INITIAL_BYTES: u8 = 2;
const MEMORY: u8 = 3;
const THREAD: u8 = 4;

/// Bytes by their addresses.
#[derive(Default)]
pub struct Pieces(pub(crate) BTreeMap<u64, Vec<u8>>);

/// A thread that was stopped.
#[derive(Clone, Copy)]
pub struct StoppedThread {
    /// Its number.
    pub tid: Tid,
    /// Its stack pointer.
    pub stack_pointer: u64,
    /// Its instruction pointer.
    pub instruction_pointer: u64,
}

/// The image.
#[derive(Default)]
pub struct Image {
    /// The name of the runtime's file.
    pub name: String,
    /// How far that was from the linker's addresses.
    pub bias: u64,
    /// Its symbols and sections.
    pub symbols: BTreeMap<String, ElfAddress>,
    /// Its contents.
    pub file: Pieces,
    /// The process's.
    pub memory: Pieces,
    /// Its threads.
    pub threads: Vec<StoppedThread>,
}

impl Pieces {
    /// Adds `bytes`, and joins the pieces that then touch.
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        let end_of = |(start, piece): (&u64, &Vec<u8>)| start + piece.len() as u64;
        let before = self.0.range(..=address).next_back().filter(|piece| end_of(*piece) >= address);
        let (start, end) = (before.map_or(address, |(start, _)| *start), address + bytes.len() as u64);
        let mut joined = Vec::new();
        for (at, piece) in self.0.extract_if(start..=end, |_, _| true).chain([(address, bytes.to_vec())]) {
            let inside = (at - start) as usize;
            joined.resize(joined.len().max(inside + piece.len()), 0);
            joined[inside..][..piece.len()].copy_from_slice(&piece);
        }
        self.0.insert(start, joined);
    }

    fn get(&self, address: u64, length: usize) -> Option<&[u8]> {
        let (start, piece) = self.0.range(..=address).next_back()?;
        piece.get((address - start) as usize..)?.get(..length)
    }
}

impl Image {
    /// Whatever follows a record that is cut off is left out.
    pub fn parse(mut input: &[u8]) -> Self {
        let mut image = Self::default();
        while let Some(([tag], rest)) = input.split_first_chunk()
            && let Some((number, rest)) = rest.split_first_chunk()
            && let Some((length, rest)) = rest.split_first_chunk()
            && let Some((bytes, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            let (number, text) =
                (u64::from_le_bytes(*number), || String::from_utf8_lossy(bytes).into_owned());
            match (*tag, bytes.as_chunks().0) {
                (FILE, _) => (image.name, image.bias) = (text(), number),
                (SYMBOL, _) => _ = image.symbols.insert(text(), ElfAddress(number)),
                (INITIAL_BYTES, _) => _ = image.file.0.insert(number, bytes.to_vec()),
                (MEMORY, _) => _ = image.memory.0.insert(number, bytes.to_vec()),
                (_, [stack, instruction]) => image.threads.push(StoppedThread {
                    tid: Tid(number as u32),
                    stack_pointer: u64::from_le_bytes(*stack),
                    instruction_pointer: u64::from_le_bytes(*instruction),
                }),
                _ => {}
            }
            input = rest;
        }
        image
    }

    /// As it is saved.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut record = |tag: u8, number: u64, bytes: &[u8]| {
            out.extend(
                [&[tag][..], &number.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), bytes].concat(),
            );
        };
        record(FILE, self.bias, self.name.as_bytes());
        self.symbols.iter().for_each(|(name, address)| record(SYMBOL, address.0, name.as_bytes()));
        for StoppedThread { tid, stack_pointer, instruction_pointer } in &self.threads {
            record(
                THREAD,
                tid.0.into(),
                &[stack_pointer.to_le_bytes(), instruction_pointer.to_le_bytes()].concat(),
            );
        }
        self.file.0.iter().for_each(|(address, bytes)| record(INITIAL_BYTES, *address, bytes));
        self.memory.0.iter().for_each(|(address, bytes)| record(MEMORY, *address, bytes));
        out
    }
}

impl Memory for Image {
    fn read(&self, address: Address, bytes: &mut [u8]) -> Option<()> {
        self.memory.get(address.0, bytes.len()).map(|saved| bytes.copy_from_slice(saved))
    }

    fn now(&self) -> Timestamp {
        Timestamp(1 << 40)
    }
}

impl Program for Image {
    fn exported(&self, names: &[&str]) -> Vec<Option<ElfAddress>> {
        names.iter().map(|name| self.private_symbol(name)).collect()
    }

    fn private_symbol(&self, name: &str) -> Option<ElfAddress> {
        self.symbols.get(name).copied()
    }

    fn section_address(&self, name: &str) -> Option<ElfAddress> {
        self.private_symbol(name)
    }

    fn initial_bytes(&self, address: ElfAddress, length: usize) -> Option<Vec<u8>> {
        self.file.get(address.0, length).map(<[u8]>::to_vec)
    }

    fn function_parts(&self, _: ElfAddress) -> Vec<Range<ElfAddress>> {
        Vec::new()
    }
}
