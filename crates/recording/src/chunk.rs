//! The framing of a `.rawdata` file: a header, then chunks that each stand or fall alone.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::limits::MOST_INFLATION;

/// The version of the framing that this program writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 3;

pub(crate) const MAGIC: &[u8; 12] = b"\x89stallscope\n";
const MARKER: &[u8; 8] = b"\xf5\x9c\x1bCHUNK";
/// The most that a payload may inflate to.
const LARGEST_PAYLOAD: u64 = 256 << 20;
const COMPRESSION_LEVEL: i32 = 1;
/// Begins a frame that zstd passes over.
const SKIPPABLE_FRAME: u32 = 0x184d_2a50;

pub(crate) mod kind {
    pub(crate) const BEGIN: u16 = 1;
    pub(crate) const TABLES: u16 = 2;
    pub(crate) const NAMES: u16 = 3;
    pub(crate) const SAMPLES: u16 = 4;
    pub(crate) const NOTE: u16 = 5;
    pub(crate) const END: u16 = 6;
    pub(crate) const CORE: u16 = 7;
    pub(crate) const MEMORY: u16 = 8;
    pub(crate) const DATA: u16 = 9;
    pub(crate) const ACCESSES: u16 = 10;
    pub(crate) const TRACE: u16 = 11;
    pub(crate) const HITS: u16 = 12;
    pub(crate) const TIMES: u16 = 13;
    pub(crate) const SCHED: u16 = 14;
    pub(crate) const GPU: u16 = 15;
    pub(crate) const CODE: u16 = 16;
    pub(crate) const WATCHES: u16 = 17;
    pub(crate) const RUN: u16 = 18;
    pub(crate) const USAGE: u16 = 19;
    pub(crate) const OWNERS: u16 = 20;
    pub(crate) const LAST: u16 = OWNERS;

    /// The version of a kind that is written: the format in which its payload last changed, or 1.
    pub(crate) fn version(kind: u16) -> u16 {
        if matches!(kind, TABLES | NAMES | SAMPLES | TIMES | SCHED) { 3 } else { 1 }
    }
}

/// Whether a file that starts with `start` is a recording of any version.
pub fn is_rawdata(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

pub(crate) struct Chunk<'a> {
    pub(crate) kind: u16,
    pub(crate) version: u16,
    pub(crate) pass: u64,
    pub(crate) payload: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// Appends the chunk to `out`.
    pub(crate) fn write(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let length = u32::try_from(self.payload.len()).map_err(io::Error::other)?;
        out.extend_from_slice(MARKER);
        let checked_from = out.len();
        out.extend_from_slice(&self.kind.to_le_bytes());
        out.extend_from_slice(&self.version.to_le_bytes());
        out.extend_from_slice(&self.pass.to_le_bytes());
        out.extend_from_slice(&length.to_le_bytes());
        out.extend_from_slice(self.payload);
        let checksum = crc32fast::hash(&out[checked_from..]);
        out.extend_from_slice(&checksum.to_le_bytes());
        Ok(())
    }

    /// The whole and undamaged chunk that `bytes` starts with, and what follows it.
    pub(crate) fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let checked = bytes.strip_prefix(MARKER)?;
        let mut rest = checked;
        let kind = u16::from_le_bytes(take(&mut rest)?);
        let version = u16::from_le_bytes(take(&mut rest)?);
        let pass = u64::from_le_bytes(take(&mut rest)?);
        let length = u32::from_le_bytes(take(&mut rest)?);
        let payload = rest.split_off(..length as usize)?;
        let checksum = crc32fast::hash(&checked[..checked.len() - rest.len()]);
        (checksum == u32::from_le_bytes(take(&mut rest)?))
            .then_some((Self { kind, version, pass, payload }, rest))
    }
}

/// Each chunk of `file` from the byte `start` with its offset, or `None` for a place that is damaged.
pub(crate) fn all(file: &[u8], start: usize) -> impl Iterator<Item = (usize, Option<Chunk<'_>>)> {
    let mut rest = &file[start..];
    std::iter::from_fn(move || {
        let offset = rest.first().map(|_| file.len() - rest.len())?;
        let (chunk, after) = Chunk::read(rest).unzip();
        rest = after.unwrap_or_else(|| skip_damage(rest));
        Some((offset, chunk))
    })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// `bytes` from the next marker after its start.
fn skip_damage(bytes: &[u8]) -> &[u8] {
    let after = bytes.get(1..).unwrap_or_default();
    &after[memchr::memmem::find(after, MARKER).unwrap_or(after.len())..]
}

/// A payload that compresses beyond the reader's limit on inflation is padded, so that every recording opens.
pub(crate) fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut payload = zstd::bulk::compress(&bytes, COMPRESSION_LEVEL)?;
    if let Some(padding) = (bytes.len() / MOST_INFLATION as usize).checked_sub(payload.len()) {
        payload.extend(SKIPPABLE_FRAME.to_le_bytes().into_iter().chain((padding as u32).to_le_bytes()));
        payload.resize(payload.len() + padding, 0);
    }
    Ok(payload)
}

/// The size that `payload` states for itself. Unpacking fails if more comes out.
pub(crate) fn inflated_size(payload: &[u8]) -> Option<u64> {
    zstd::zstd_safe::get_frame_content_size(payload).ok()?.filter(|size| *size <= LARGEST_PAYLOAD)
}

pub(crate) fn unpack<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    unpack_extended(payload, 0)
}

/// For a payload from before so many `lists` were added at the end of `T`, which are then empty.
pub(crate) fn unpack_extended<T: DeserializeOwned>(payload: &[u8], lists: usize) -> Option<T> {
    let mut bytes = zstd::bulk::decompress(payload, inflated_size(payload)? as usize).ok()?;
    bytes.resize(bytes.len() + lists, 0);
    postcard::from_bytes(&bytes).ok()
}
