//! What Android's simpleperf adds to the format.
//!
//! Its own kinds of record use the header's `misc` as the upper half of their size. Later versions instead cut a
//! record of over 64 KiB into `SPLIT` records, so that perf can step over it. Its own feature sections are numbered
//! from 128.

use std::ops::RangeInclusive;

use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;

use crate::cursor::{Cursor, Malformed};

/// Its kinds of record, with room for new ones.
pub(super) const RECORDS: RangeInclusive<u32> = 0x8001..=0x8040;
pub(super) const SPLIT: u32 = 0x8004;
pub(super) const SPLIT_END: u32 = 0x8005;
/// The ids of events that were opened after the table of events was written, for a new thread or CPU.
pub(super) const EVENT_ID: u32 = 0x8006;
pub(super) const TRACING_DATA: u32 = 0x8009;

pub(super) const FEATURES: RangeInclusive<u64> = 128..=INIT_MAP;
pub(super) const META_INFO: u64 = 129;
/// Records of the threads and mappings that were there at the start of a system-wide recording.
pub(super) const INIT_MAP: u64 = 134;

/// An event's `type` and `config`, and its name.
pub(super) type EventName = ((u32, u64), String);

/// The events in the meta info, which is a list of keys and values.
pub(super) fn event_names(mut meta_info: Cursor<'_>) -> Result<Vec<EventName>, Malformed> {
    let event = |line: &str| {
        let (rest, config) = line.rsplit_once(',')?;
        let (name, kind) = rest.rsplit_once(',')?;
        Some(((kind.parse().ok()?, config.parse().ok()?), name.to_owned()))
    };
    while !meta_info.c_string().is_empty() {
        let (key, value) = (meta_info.terminated_string()?, meta_info.terminated_string()?);
        if key == b"event_type_info" {
            return Ok(String::from_utf8_lossy(value).lines().filter_map(event).collect());
        }
    }
    Ok(Vec::new())
}

/// Whether simpleperf unwinds copies of the stack while it records with these arguments, or `None` if they ask for
/// no call graph.
pub(super) fn unwinds(arguments: &[String]) -> Option<bool> {
    if arguments.iter().any(|word| word == "--no-unwind") {
        return Some(false);
    }
    arguments.iter().enumerate().find_map(|(index, word)| match word.as_str() {
        "-g" => Some(true),
        "--call-graph" => Some(arguments.get(index + 1)?.starts_with("dwarf")),
        _ => None,
    })
}

/// A call chain as the kernel would have written it.
///
/// simpleperf moves each return address back into its call instruction. One byte is added here, so that the
/// `address - 1` that readers look up is in the call. It also erases an entry by overwriting it with a marker of
/// its context, which would end that context's run.
pub(super) fn kernel_style(chain: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    let (mut context, mut is_caller) = (None, false);
    chain.filter_map(move |word| {
        if word < PERF_CONTEXT_MAX {
            return Some(
                (word + u64::from(std::mem::replace(&mut is_caller, true))).min(PERF_CONTEXT_MAX - 1),
            );
        }
        let is_new = context.replace(word) != Some(word);
        is_caller &= !is_new;
        is_new.then_some(word)
    })
}
