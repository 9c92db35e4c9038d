//! Rebuilding a program file from the memory of a process that has it mapped.
//!
//! This is the last resort for a deleted library when we may not open `map_files`. Memory holds the
//! dynamic symbols and the unwind tables, but no symbol table and no debug information.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use stallscope_host::MapsEntry;

use super::{Elf, ElfError};

const LARGEST_IMAGE: u64 = 512 << 20;

/// Reads the file that `pieces`, in order of address, are the mappings of.
pub(crate) fn read_image(memory: &File, pieces: &[&MapsEntry], path: PathBuf) -> Result<Elf, ElfError> {
    let first = pieces.iter().find(|piece| piece.offset.0 == 0).ok_or(ElfError::NotElf)?;
    let mut head = vec![0; rustix::param::page_size()];
    memory.read_exact_at(&mut head, first.start.0)?;
    let layout = Elf::parse(head.into(), PathBuf::new())?;
    let lowest = layout.loads.first().ok_or(ElfError::NotElf)?.segment;
    let load_bias = first.start.0.wrapping_sub(lowest.address.0.wrapping_sub(lowest.offset.0));
    let mapped: u64 = pieces.iter().map(|piece| piece.end.0 - piece.start.0).sum();

    let mut image = Vec::new();
    for segment in layout.loads.iter().map(|load| load.segment) {
        let end = segment.offset.0.saturating_add(segment.size);
        if end > mapped.saturating_mul(16).min(LARGEST_IMAGE) {
            return Err(ElfError::Damaged("segment", segment.offset.0));
        }
        image.resize(image.len().max(end as usize), 0);
        let place = &mut image[segment.offset.0 as usize..end as usize];
        memory.read_exact_at(place, load_bias.wrapping_add(segment.address.0))?;
    }
    Ok(Elf { load_bias, sections: Vec::new(), damage: None, ..Elf::parse(image.into(), path)? })
}
