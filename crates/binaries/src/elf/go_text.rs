//! Where the code of a Go program starts. Its function table gives every address from there.
//!
//! The table's own field for that is filled in by the loader in a position-independent program, and from Go 1.26
//! by nobody. With cgo, C code comes first in the text section. So each place that may say is only a candidate,
//! and the one at which the table's functions begin as Go's do is taken.

use object::{Endian, Endianness, elf};
use stallscope_types::{Arch, ElfAddress};

use super::Elf;

/// The place of `text` among the words of the runtime's `moduledata`, whose first points to the table.
const TEXT_WORD: u64 = 22;
/// Over half of all functions begin by checking their stack. From a wrong start, at most a tenth seem to.
const LEAST_CHECKING: f64 = 0.3;

/// `stated` is the table's own field, and `starts` are where a sample of its functions begin from the start.
pub(super) fn find(elf: &Elf, table: ElfAddress, stated: u64, starts: &[u64]) -> Option<u64> {
    let check: &[u8] = match elf.arch() {
        // cmp rsp, [r14 + 16]
        Arch::X86_64 => b"\x49\x3b\x66\x10",
        // ldr x16, [x28, #16]
        Arch::Aarch64 => b"\x90\x0b\x40\xf9",
        Arch::Other => {
            return Some(stated).filter(|text| *text != 0).or_else(|| in_module_data(elf, table).next());
        }
    };
    let fits = |text: &u64| {
        let code = starts.iter().filter_map(|start| elf.bytes_at(ElfAddress(text.checked_add(*start)?)));
        code.filter(|code| code.starts_with(check)).count() as f64 > LEAST_CHECKING * starts.len() as f64
    };
    let section = elf.section(".text").map(|section| section.segment.address.0);
    [Some(stated), section].into_iter().flatten().find(fits).or_else(|| in_module_data(elf, table).find(fits))
}

/// The `text` of whatever could be the `moduledata` of `table`, as the runtime would read it.
fn in_module_data(elf: &Elf, table: ElfAddress) -> impl Iterator<Item = u64> {
    let sections = || elf.sections.iter().filter(|section| section.kind == elf::SHT_RELA && elf.is_64);
    let relocations = move || {
        let lists = sections().filter_map(|section| {
            object::pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(elf.bytes_of(section.segment)?).ok()
        });
        lists
            .flatten()
            .map(|entry| (entry.r_offset.get(elf.endian), entry.r_addend.get(elf.endian).cast_unsigned()))
    };
    let data = elf.loads.iter().filter(|load| load.writable && elf.is_64);
    let words = data.flat_map(move |load| {
        let values = elf.bytes_of(load.segment).unwrap_or_default().as_chunks().0.iter();
        values
            .zip((load.segment.address.0..=u64::MAX).step_by(8))
            .map(|(word, place)| (place, elf.endian.read_u64(*word)))
    });
    let read = move |place: u64| {
        let relocated = relocations().find(|(other, _)| *other == place).map(|(_, value)| value);
        relocated.or_else(|| Some(elf.endian.read_u64(*elf.bytes_at(ElfAddress(place))?.first_chunk()?)))
    };
    const MOST_POINTERS: usize = 16;
    let pointers = relocations().chain(words).filter(move |(_, value)| *value == table.0).take(MOST_POINTERS);
    pointers.filter_map(move |(place, _)| read(place.checked_add(8 * TEXT_WORD)?))
}
