//! The framing of a `.rawdata` file: a header, then chunks that each stand or fall alone.

use std::io;

use serde::Serialize;

/// The version of the format that this program writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 9;

pub(crate) const MAGIC: &[u8; 12] = b"\x89stallscope\n";
pub(crate) const MARKER: &[u8; 8] = b"\xf5\x9c\x1bCHUNK";
/// From a chunk's marker to its payload.
pub(crate) const HEADER_BYTES: usize = 24;
pub(crate) const CHECKSUM_BYTES: usize = 4;
/// The most by which the chunks of a file may inflate.
pub(crate) const MAX_INFLATION: u64 = 200;
/// The most that a payload may inflate to.
const LARGEST_PAYLOAD: u64 = 256 << 20;
const COMPRESSION_LEVEL: i32 = 1;
/// Begins a frame that zstd passes over.
const SKIPPABLE_FRAME: u32 = 0x184d_2a50;

/// What a new file starts with.
pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

/// Whether a file that starts with `start` is a recording of any version.
pub fn is_rawdata(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) kind: u16,
    pub(crate) version: u16,
    /// The id of its pass, plus the number of its segment.
    pub(crate) owner: u64,
    pub(crate) payload_bytes: u32,
}

impl Header {
    /// The header that `bytes` starts with. Only the chunk's checksum says whether to believe it.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(MARKER)?;
        Some(Self {
            kind: u16::from_le_bytes(take(&mut rest)?),
            version: u16::from_le_bytes(take(&mut rest)?),
            owner: u64::from_le_bytes(take(&mut rest)?),
            payload_bytes: u32::from_le_bytes(take(&mut rest)?),
        })
    }

    /// The size of the chunk with its framing.
    pub(crate) fn chunk_bytes(self) -> u64 {
        u64::from(self.payload_bytes) + (HEADER_BYTES + CHECKSUM_BYTES) as u64
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// A whole chunk around `payload`.
pub(crate) fn frame(kind: u16, version: u16, owner: u64, payload: &[u8]) -> io::Result<Vec<u8>> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?.to_le_bytes();
    let (kind, version, owner) = (kind.to_le_bytes(), version.to_le_bytes(), owner.to_le_bytes());
    let mut chunk = [&MARKER[..], &kind, &version, &owner, &length, payload].concat();
    chunk.extend(crc32fast::hash(&chunk[MARKER.len()..]).to_le_bytes());
    Ok(chunk)
}

/// The header and the payload of `chunk`, if that is one whole and undamaged chunk.
pub(crate) fn unframe(chunk: &[u8]) -> Option<(Header, &[u8])> {
    let header = Header::parse(chunk).filter(|header| header.chunk_bytes() == chunk.len() as u64)?;
    let (checked, checksum) = chunk.split_last_chunk::<CHECKSUM_BYTES>()?;
    (crc32fast::hash(&checked[MARKER.len()..]) == u32::from_le_bytes(*checksum))
        .then(|| (header, &checked[HEADER_BYTES..]))
}

/// A payload that compresses beyond the reader's limit on inflation is padded, so that every recording opens.
pub(crate) fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut payload = zstd::bulk::compress(&bytes, COMPRESSION_LEVEL)?;
    if let Some(padding) = (bytes.len() / MAX_INFLATION as usize).checked_sub(payload.len()) {
        payload.extend(SKIPPABLE_FRAME.to_le_bytes().into_iter().chain((padding as u32).to_le_bytes()));
        payload.resize(payload.len() + padding, 0);
    }
    Ok(payload)
}

/// The size that `payload` states for itself. Inflating fails if more comes out.
pub(crate) fn inflated_size(payload: &[u8]) -> Option<u64> {
    zstd::zstd_safe::get_frame_content_size(payload).ok()?.filter(|size| *size <= LARGEST_PAYLOAD)
}

pub(crate) fn inflate(payload: &[u8]) -> Option<Vec<u8>> {
    zstd::bulk::decompress(payload, inflated_size(payload)? as usize).ok()
}
