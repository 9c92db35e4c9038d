//! Recordings, ours and perf's.
//!
//! No mutation of a `.rawdata` file gets past its checksums and compression. So the fuzzer works on bare chunks:
//! a byte for the kind, whose top bit chooses its latest version over its first, one for the pass, two for the length, and the payload as it is before compression.

use std::time::Duration;

use stallscope_collect::{Depth, Loader};
use stallscope_recording::{ALL_TIME, Recording, chunk_version, is_rawdata};

use crate::{Saved, views};

const HEADER: &[u8] = b"\x89stallscope\n\x01\0\0\0";
const MARKER: &[u8] = b"\xf5\x9c\x1bCHUNK";
/// A Neoverse N1, a HiSilicon HIP08, an AmpereOne, and a core whose data sources are unknown.
const MIDRS: [u64; 4] = [0x410f_d0c0, 0x480f_d010, 0xc00f_ac30, 0];

/// Bare chunks, or a file as it is if it starts like one. Counts the views that have something to show.
pub fn rawdata(input: &[u8]) -> usize {
    let file = if is_rawdata(input) { input.to_vec() } else { frame(input) };
    let read = |chosen| {
        let mut recording = Recording::default();
        recording.read("input", file.clone(), &chosen).ok().map(|()| recording)
    };
    read(Duration::from_millis(100)..Duration::from_millis(200))
        .filter(Recording::is_read_in_part)
        .inspect(|part| _ = views::summarise(part));
    read(ALL_TIME).map_or(0, |recording| views::show(&recording))
}

fn frame(mut bare: &[u8]) -> Vec<u8> {
    let mut file = HEADER.to_vec();
    while let Some((&[kind, pass, low, high], rest)) = bare.split_first_chunk() {
        let (payload, rest) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        let payload = zstd::bulk::compress(payload, -5).unwrap();
        let number = kind & 0x7f;
        let version = chunk_version(number.into()).filter(|_| kind != number).unwrap_or(1);
        let length = (payload.len() as u32).to_le_bytes();
        let checked =
            [&[number, 0, version as u8, 0], &u64::from(pass).to_le_bytes()[..], &length, &payload].concat();
        file.extend([MARKER, &checked, &crc32fast::hash(&checked).to_le_bytes()].concat());
        bare = rest;
    }
    file
}

/// The bare chunks of an undamaged `file`, if each is small enough.
pub fn unframe(file: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut bare) = (file.get(HEADER.len()..).filter(|_| is_rawdata(file))?, Vec::new());
    while let Some(chunk) = rest.strip_prefix(MARKER) {
        let (header, chunk) = chunk.split_first_chunk::<12>()?;
        let (length, chunk) = chunk.split_first_chunk()?;
        let (payload, chunk) = chunk.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let payload = zstd::bulk::decompress(payload, u16::MAX.into()).ok()?;
        bare.extend(
            [
                &[header[0] | u8::from(header[2] > 1) << 7, header[4]],
                &(payload.len() as u16).to_le_bytes(),
                &payload[..],
            ]
            .concat(),
        );
        rest = chunk.get(4..)?;
    }
    Some(bare)
}

/// A perf.data file. Counts the views that have something to show.
pub fn perf_data(input: &[u8]) -> usize {
    let saved = Saved::new("perf.data", input);
    let loader = Loader { finder: saved.finder(), depth: Depth::Functions };
    loader
        .load(std::slice::from_ref(&saved.path), &ALL_TIME)
        .map_or(0, |recording| views::summarise(&recording))
}

/// An SPE trace buffer. Counts its operations.
pub fn spe(input: &[u8]) -> usize {
    MIDRS.map(|midr| stallscope_perf::spe::operations(input, midr).len()).into_iter().sum()
}
