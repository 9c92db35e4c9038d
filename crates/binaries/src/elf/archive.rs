//! Finding a library that was mapped straight from an archive, such as an APK.
//!
//! Such a member is stored whole and starts on a page, or it could not have been mapped. So it is found the same way in
//! any kind of archive: it is the nearest ELF file before the mapping whose code lies there.

use std::fs::File;
use std::os::unix::fs::FileExt;

use stallscope_types::FileOffset;

/// The smallest page of any machine.
const PAGE: usize = 4096;
/// No library has its code further from its start.
const LONGEST_SEARCH: usize = 1 << 30;

/// The starts of the ELF files in `archive` at or before `offset`, nearest first.
pub(super) fn starts_before(archive: &File, offset: FileOffset) -> impl Iterator<Item = u64> {
    let pages = (1..=offset.0 / PAGE as u64).rev().take(LONGEST_SEARCH / PAGE).map(|page| page * PAGE as u64);
    let magics = pages.map_while(|start| {
        let mut magic = [0; 4];
        archive.read_exact_at(&mut magic, start).ok().map(|()| (start, magic))
    });
    magics.filter(|(_, magic)| *magic == object::elf::ELFMAG).map(|(start, _)| start)
}

/// The name of the member that follows `before`: that in its zip header, or else its offset.
pub(super) fn member_name(before: &[u8]) -> String {
    const HEADER_BYTES: usize = 30;
    let near = &before[before.len().saturating_sub(HEADER_BYTES + 2 * usize::from(u16::MAX))..];
    let name = memchr::memmem::rfind_iter(near, b"PK\x03\x04").find_map(|start| {
        let ([.., name_low, name_high, extra_low, extra_high], rest) =
            near[start..].split_first_chunk::<HEADER_BYTES>()?;
        let [name, extra] =
            [[*name_low, *name_high], [*extra_low, *extra_high]].map(u16::from_le_bytes).map(usize::from);
        (rest.len() == name + extra).then(|| String::from_utf8_lossy(&rest[..name]).into_owned())
    });
    name.unwrap_or_else(|| format!("library at {:#x}", before.len()))
}
