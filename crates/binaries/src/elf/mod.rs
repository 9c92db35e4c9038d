//! The layout of an ELF file, in either word size and byte order.
//!
//! Program headers and section headers are read apart, because either may be all there is: an
//! image from a process's memory has no sections, and a file that was cut off has lost them.

mod archive;
pub(crate) mod contents;
pub(crate) mod memory;
mod plt;
pub(crate) mod raw_symbols;
pub(crate) mod symbols;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, elf};
use stallscope_types::{Arch, BuildId, ElfAddress, FileOffset, Segment};

use contents::{Contents, Stamp};

/// Why a file cannot be read as ELF.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ElfError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("not an ELF file")]
    NotElf,
    #[error("its {0} at byte {1} is damaged or cut off")]
    Damaged(&'static str, u64),
}

/// A segment that the loader maps.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// The part that comes from the file; empty in a debug file.
    pub(crate) segment: Segment,
    pub(crate) executable: bool,
    pub(crate) writable: bool,
    pub(crate) alignment: u64,
    /// Its size in memory, which includes variables that start as zero.
    pub(crate) memory_size: u64,
}

pub(crate) struct Section {
    pub(crate) name: String,
    pub(crate) kind: elf::SectionType,
    pub(crate) segment: Segment,
    pub(crate) executable: bool,
    pub(crate) link: usize,
    pub(crate) alignment: u64,
    compressed: bool,
}

pub(crate) struct Elf {
    contents: Contents,
    /// Where it was found.
    pub(crate) path: PathBuf,
    /// Its name in the archive that it is part of. Its offsets then count from the start of that.
    pub(crate) member: Option<String>,
    pub(crate) endian: Endianness,
    pub(crate) is_64: bool,
    pub(crate) machine: elf::Machine,
    pub(crate) entry: ElfAddress,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) loads: Vec<Load>,
    pub(crate) sections: Vec<Section>,
    pub(crate) dynamic: Option<Segment>,
    pub(crate) eh_frame_header: Option<Segment>,
    /// What is wrong with a file that is still of some use.
    pub(crate) damage: Option<ElfError>,
    /// For an image from memory, what the loader added to the addresses in it.
    pub(crate) load_bias: u64,
}

impl Elf {
    pub(crate) fn open(file: File, path: PathBuf) -> Result<Self, ElfError> {
        Self::parse(Contents::of(file)?, path)
    }

    /// Opens `file`, or if that is an archive, the member whose code is mapped from `offset`.
    pub(crate) fn open_mapped(file: File, path: PathBuf, offset: FileOffset) -> Result<Self, ElfError> {
        const MAX_MEMBERS_TRIED: usize = 8;
        match Self::open(file.try_clone()?, path.clone()) {
            Err(ElfError::NotElf) if !path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") => {}
            opened => return opened,
        }
        let has_code_there = |elf: &Self| {
            let mut code = elf.loads.iter().filter(|load| load.executable).map(|load| load.segment);
            code.any(|code| offset.0 < code.offset.0.saturating_add(code.size))
        };
        let member = |start: u64| {
            Self::parse_from(Contents::of(file.try_clone().ok()?).ok()?, start, path.clone()).ok()
        };
        let starts = archive::starts_before(&file, offset).take(MAX_MEMBERS_TRIED);
        starts.filter_map(member).find(has_code_there).ok_or(ElfError::NotElf)
    }

    pub(crate) fn parse(contents: Contents, path: PathBuf) -> Result<Self, ElfError> {
        Self::parse_from(contents, 0, path)
    }

    fn parse_from(contents: Contents, start: u64, path: PathBuf) -> Result<Self, ElfError> {
        match contents.get(start as usize..).and_then(<[u8]>::first_chunk) {
            Some(b"\x7fELF\x01") => Self::parse_as::<elf::FileHeader32<Endianness>>(contents, start, path),
            Some(b"\x7fELF\x02") => Self::parse_as::<elf::FileHeader64<Endianness>>(contents, start, path),
            _ => Err(ElfError::NotElf),
        }
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(
        contents: Contents,
        start: u64,
        path: PathBuf,
    ) -> Result<Self, ElfError> {
        let (before, data) = contents.split_at(start as usize);
        let place = |offset: u64| FileOffset(offset.saturating_add(start));
        let header = Header::parse(data).map_err(|_| ElfError::Damaged("header", 0))?;
        let endian = header.endian().map_err(|_| ElfError::Damaged("header", 0))?;
        let programs = header
            .program_headers(endian, data)
            .map_err(|_| ElfError::Damaged("table of segments", header.e_phoff(endian).into()))?;
        let segment_of = |program: &Header::ProgramHeader| Segment {
            offset: place(program.p_offset(endian).into()),
            address: ElfAddress(program.p_vaddr(endian).into()),
            size: program.p_filesz(endian).into(),
        };
        let of_kind = |kind| programs.iter().filter(move |program| program.p_type(endian) == kind);
        let loads = of_kind(elf::PT_LOAD).map(|program| Load {
            segment: segment_of(program),
            executable: program.p_flags(endian).contains(elf::PF_X),
            writable: program.p_flags(endian).contains(elf::PF_W),
            alignment: program.p_align(endian).into(),
            memory_size: program.p_memsz(endian).into(),
        });

        let table = header.sections(endian, data);
        let mut damage =
            table.is_err().then(|| ElfError::Damaged("table of sections", header.e_shoff(endian).into()));
        let table = table.unwrap_or_default();
        let sections: Vec<Section> = table
            .iter()
            .map(|section| Section {
                name: String::from_utf8_lossy(table.section_name(endian, section).unwrap_or_default())
                    .into_owned(),
                kind: section.sh_type(endian),
                segment: Segment {
                    offset: place(section.sh_offset(endian).into()),
                    address: ElfAddress(section.sh_addr(endian).into()),
                    size: section.sh_size(endian).into(),
                },
                executable: section.sh_flags(endian).contains(elf::SHF_EXECINSTR),
                link: section.sh_link(endian) as usize,
                alignment: section.sh_addralign(endian).into(),
                compressed: section.sh_flags(endian).contains(elf::SHF_COMPRESSED),
            })
            .collect();
        let outside =
            sections.iter().find(|s| s.kind != elf::SHT_NOBITS && slice(&contents, s.segment).is_none());
        damage = damage.or(outside.map(|section| ElfError::Damaged("section", section.segment.offset.0)));

        let in_sections = table.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let in_segments = programs.iter().filter_map(|program| program.notes(endian, data).ok()?);
        let build_id = in_sections
            .chain(in_segments)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID)
            .and_then(|note| BuildId::new(note.desc()));
        Ok(Self {
            path,
            member: (start > 0).then(|| archive::member_name(before)),
            endian,
            is_64: header.is_type_64(),
            machine: header.e_machine(endian),
            entry: ElfAddress(header.e_entry(endian).into()),
            build_id,
            loads: loads.collect(),
            sections,
            dynamic: of_kind(elf::PT_DYNAMIC).next().map(segment_of),
            eh_frame_header: of_kind(elf::PT_GNU_EH_FRAME).next().map(segment_of),
            damage,
            load_bias: 0,
            contents,
        })
    }

    pub(crate) fn arch(&self) -> Arch {
        match (self.machine, self.is_64, self.endian) {
            (elf::EM_X86_64, true, _) => Arch::X86_64,
            (elf::EM_AARCH64, true, Endianness::Little) => Arch::Aarch64,
            _ => Arch::Other,
        }
    }

    pub(crate) fn gimli_endian(&self) -> gimli::RunTimeEndian {
        if self.endian.is_big_endian() { gimli::RunTimeEndian::Big } else { gimli::RunTimeEndian::Little }
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.contents.stamp()
    }

    /// Whether it was overwritten since it was opened.
    pub(crate) fn changed(&self) -> bool {
        self.contents.changed()
    }

    pub(crate) fn release_pages(&self) {
        self.contents.release_pages();
    }

    pub(crate) fn is_watched(&self) -> bool {
        matches!(self.contents, Contents::Mapped { .. })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.contents
    }

    pub(crate) fn bytes_of(&self, segment: Segment) -> Option<&[u8]> {
        slice(&self.contents, segment)
    }

    /// The bytes from `address` to the end of its segment.
    pub(crate) fn bytes_at(&self, address: ElfAddress) -> Option<&[u8]> {
        self.loads.iter().find_map(|load| {
            let start = load.segment.offset_of(address)?.0;
            let end = load.segment.offset.0.saturating_add(load.segment.size).min(self.contents.len() as u64);
            self.contents.get(start as usize..end as usize)
        })
    }

    /// A section that has content in this file.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.kind != elf::SHT_NOBITS)
    }

    /// The sections of PLT stubs, through which it calls into libraries.
    fn plt_sections(&self) -> impl Iterator<Item = &Section> {
        let is_plt = |name: &str| matches!(name, ".plt" | ".plt.sec" | ".plt.got" | ".iplt");
        self.sections.iter().filter(move |section| section.executable && is_plt(&section.name))
    }

    pub(crate) fn is_in_plt(&self, address: ElfAddress) -> bool {
        self.plt_sections().any(|section| section.segment.offset_of(address).is_some())
    }

    /// Whether it is a program, and not a debug file split from one.
    pub(crate) fn has_code(&self) -> bool {
        !self.sections.iter().any(|section| section.executable && section.kind == elf::SHT_NOBITS)
    }

    pub(crate) fn has_symbol_table(&self) -> bool {
        self.sections
            .iter()
            .any(|section| section.kind == elf::SHT_SYMTAB && self.bytes_of(section.segment).is_some())
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info")).is_some()
    }

    /// A section's content, inflated if it is compressed in either of the two ways. `None` if it
    /// is absent; an error if it is there but unreadable.
    pub(crate) fn section_data(&self, name: &str) -> Option<Result<Cow<'_, [u8]>, ElfError>> {
        let old_style = || self.section(&format!(".z{}", name.strip_prefix('.')?));
        let section = self.section(name).or_else(old_style)?;
        let content = self.bytes_of(section.segment).and_then(|bytes| match section.compressed {
            true if self.is_64 => self.inflate::<elf::CompressionHeader64<Endianness>>(bytes).map(Cow::Owned),
            true => self.inflate::<elf::CompressionHeader32<Endianness>>(bytes).map(Cow::Owned),
            false if section.name == name => Some(Cow::Borrowed(bytes)),
            false => {
                let (size, packed) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
                read_up_to(
                    flate2::bufread::ZlibDecoder::new(packed),
                    plausible_size(u64::from_be_bytes(*size), packed)?,
                )
                .map(Cow::Owned)
            }
        });
        Some(content.ok_or(ElfError::Damaged("debug section", section.segment.offset.0)))
    }

    fn inflate<Header: CompressionHeader<Endian = Endianness>>(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (header, packed) = object::pod::from_bytes::<Header>(bytes).ok()?;
        let size = plausible_size(header.ch_size(self.endian).into(), packed)?;
        match header.ch_type(self.endian) {
            elf::ELFCOMPRESS_ZLIB => read_up_to(flate2::bufread::ZlibDecoder::new(packed), size),
            elf::ELFCOMPRESS_ZSTD => read_up_to(zstd::Decoder::with_buffer(packed).ok()?, size),
            _ => None,
        }
    }

    /// The name of its debug file, and that file's checksum.
    pub(crate) fn debug_link(&self) -> Option<(&[u8], u32)> {
        let (name, _) = self.link_section(".gnu_debuglink")?;
        let checksum = self.bytes_of(self.section(".gnu_debuglink")?.segment)?.last_chunk()?;
        Some((name, self.endian.read_u32(*checksum)))
    }

    /// The path and build id of the file with the debug information that `dwz` took out of this one.
    pub(crate) fn supplement_link(&self) -> Option<(&[u8], BuildId)> {
        let (path, id) = self.link_section(".gnu_debugaltlink")?;
        Some((path, BuildId::new(id)?))
    }

    fn link_section(&self, name: &str) -> Option<(&[u8], &[u8])> {
        let bytes = self.bytes_of(self.section(name)?.segment)?;
        let end = memchr::memchr(0, bytes)?;
        Some((&bytes[..end], &bytes[end + 1..]))
    }

    /// The file of local symbols that Fedora and related distributions embed in a stripped program (MiniDebugInfo).
    pub(crate) fn mini_debug_info(&self) -> Option<Self> {
        const LARGEST: u32 = 256 << 20;
        let packed = self.bytes_of(self.section(".gnu_debugdata")?.segment)?;
        let bytes =
            read_up_to(lzma_rust2::XzReader::new_mem_limit(packed, false, LARGEST >> 10), LARGEST.into())?;
        Self::parse(bytes.into(), self.path.clone()).ok()
    }
}

fn slice(data: &[u8], segment: Segment) -> Option<&[u8]> {
    data.get(usize::try_from(segment.offset.0).ok()?..)?.get(..usize::try_from(segment.size).ok()?)
}

/// `size`, unless `packed` would be a compression bomb.
fn plausible_size(size: u64, packed: &[u8]) -> Option<u64> {
    const FREE_INFLATION: u64 = 256 << 20;
    const MAX_INFLATION: u64 = 200;
    (size <= FREE_INFLATION + MAX_INFLATION * packed.len() as u64).then_some(size)
}

/// Memory grows with what really comes out, whatever size the file claims.
pub(crate) fn read_up_to(reader: impl Read, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The bytes from `start` up to the next zero.
pub(crate) fn c_string(table: &[u8], start: usize) -> Option<&[u8]> {
    let rest = table.get(start..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}
