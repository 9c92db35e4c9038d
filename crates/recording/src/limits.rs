//! What a file may ask of its reader.
//!
//! Each limit is far above anything that a recorder writes. Together they keep the time and the memory of
//! reading in proportion to the size of the file.

use crate::chunk::{self, Chunk};
use crate::{Caller, Recording, StackId, Table};

pub(crate) const MOST_INFLATION: u64 = 200;
const FREE_INFLATION: u64 = 16 << 20;
/// Finding that a place is damaged can take a checksum of the whole rest of the file.
const MOST_DAMAGED_PLACES: usize = 1000;
const MOST_PASSES: usize = 10_000;
/// Twice the tracepoints of a large kernel, and every event of its PMUs.
pub(crate) const MOST_EVENTS: usize = 10_000;
const MOST_KINDS_OF_CORE: usize = 256;
/// The kernel's chain, a full copy of the stack and the chain beyond it have at most 8,200 frames each.
const DEEPEST_STACK: u32 = 32_768;

/// The limit that a file is beyond.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    /// It is a compression bomb.
    #[error("it inflates to more than {MOST_INFLATION} times its size")]
    Inflation,
    /// Little of it can be whole.
    #[error("it is damaged in more than {MOST_DAMAGED_PLACES} places")]
    Damage,
    /// It has too many of something.
    #[error("it has more than {0} {1}")]
    Count(usize, &'static str),
    /// A stack is too deep.
    #[error("it has a stack of more than {DEEPEST_STACK} frames")]
    Depth,
}

/// Takes the chunks of a file of `size` bytes, before any is inflated.
pub(crate) fn admit<'a>(
    chunks: impl Iterator<Item = (usize, Option<Chunk<'a>>)>,
    size: usize,
) -> Result<Vec<(usize, Option<Chunk<'a>>)>, Excess> {
    let (mut room, mut damage_left) = (FREE_INFLATION + MOST_INFLATION * size as u64, MOST_DAMAGED_PLACES);
    let admit = |(offset, chunk): (usize, Option<Chunk<'a>>)| {
        match &chunk {
            Some(chunk) => {
                room = room
                    .checked_sub(chunk::inflated_size(chunk.payload).unwrap_or(0))
                    .ok_or(Excess::Inflation)?
            }
            None => damage_left = damage_left.checked_sub(1).ok_or(Excess::Damage)?,
        }
        Ok((offset, chunk))
    };
    chunks.map(admit).collect()
}

/// Checks what a reader looks through one by one, while it has `passes` of a file under way.
pub(crate) fn check_counts(recording: &Recording, passes: usize) -> Result<(), Excess> {
    let counts = [
        (passes, MOST_PASSES, "passes"),
        (recording.events.values().len() - 1, MOST_EVENTS, "events"),
        (recording.cores.len(), MOST_KINDS_OF_CORE, "kinds of core"),
    ];
    counts
        .into_iter()
        .find(|(count, most, _)| count > most)
        .map_or(Ok(()), |(_, most, what)| Err(Excess::Count(most, what)))
}

pub(crate) fn check_depth(recording: &Recording) -> Result<(), Excess> {
    let mut depths = Table::<StackId, u32>::default();
    for stack in recording.stacks.values() {
        let depth = 1 + if let Caller::Stack(caller) = stack.caller { depths[caller] } else { 0 };
        if depth > DEEPEST_STACK {
            return Err(Excess::Depth);
        }
        depths.push(depth);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use stallscope_types::Timestamp;

    use super::*;
    use crate::{Event, Note, ReadError, Stack, Tables, Writer};

    fn excess(write: impl FnOnce(&mut Writer<Vec<u8>>)) -> Option<Excess> {
        let mut writer = Writer::create(Vec::new()).unwrap();
        writer.end(Timestamp(1)).unwrap();
        write(&mut writer);
        match Recording::default().read("f", &writer.into_inner()) {
            Ok(()) => None,
            Err(ReadError::PastLimit(excess)) => Some(excess),
            Err(other) => unreachable!("{other}"),
        }
    }

    /// The verdicts on a file at a limit, and on one just past it.
    fn around(limit: usize, write: impl Fn(&mut Writer<Vec<u8>>, usize)) -> [Option<Excess>; 2] {
        [limit, limit + 1].map(|count| excess(|writer| write(writer, count)))
    }

    #[test]
    fn a_bomb_is_refused_though_each_chunk_is_small_and_our_writer_makes_none() {
        let note = Note::Remark("a".repeat(1 << 20));
        let payload = zstd::bulk::compress(&postcard::to_stdvec(&note).unwrap(), 1).unwrap();
        let bomb = Chunk { kind: chunk::kind::NOTE, version: 1, pass: 0, payload: &payload };
        let bombs = |count| excess(|writer| (0..count).for_each(|_| bomb.write(&mut writer.out).unwrap()));
        assert_eq!([bombs(15), bombs(20)], [None, Some(Excess::Inflation)]);

        let (mut writer, mut recording) = (Writer::create(Vec::new()).unwrap(), Recording::default());
        (0..40).for_each(|_| writer.note(&note).unwrap());
        recording.read("f", &writer.into_inner()).unwrap();
        assert!(recording.notes == [note]);
    }

    #[test]
    fn damage_depth_and_counts_are_read_up_to_their_limits() {
        let markers =
            |writer: &mut Writer<Vec<u8>>, count| writer.out.extend(b"\xf5\x9c\x1bCHUNK".repeat(count));
        assert_eq!(around(MOST_DAMAGED_PLACES, markers), [None, Some(Excess::Damage)]);

        let deep = |writer: &mut Writer<Vec<u8>>, count| {
            let mut tables = Tables::default();
            (0..count).fold(Caller::Root, |caller, _| {
                Caller::Stack(tables.stacks.push(Stack { frame: Default::default(), caller }))
            });
            writer.tables(&tables).unwrap();
        };
        assert_eq!(around(DEEPEST_STACK as usize, deep), [None, Some(Excess::Depth)]);

        let passes = |writer: &mut Writer<Vec<u8>>, count| {
            (1..count).for_each(|_| Writer::append(&mut writer.out).end(Timestamp(1)).unwrap());
        };
        assert_eq!(around(MOST_PASSES, passes), [None, Some(Excess::Count(MOST_PASSES, "passes"))]);

        let events = |writer: &mut Writer<Vec<u8>>, count: usize| {
            let (mut tables, event) = (Tables::default(), Recording::default().events.values()[0].clone());
            (0..count).for_each(|index| _ = tables.events.push(Event { name: index.to_string(), ..event }));
            writer.tables(&tables).unwrap();
        };
        assert_eq!(around(MOST_EVENTS, events), [None, Some(Excess::Count(MOST_EVENTS, "events"))]);
    }
}
