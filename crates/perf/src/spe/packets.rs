//! The packets that the Statistical Profiling Extension writes.

/// One field of a record, or the space between records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    Padding,
    End,
    /// It ends a record too.
    Timestamp(u64),
    Events(u64),
    DataSource(u64),
    Context(u32),
    /// Its class and its subclass.
    Operation(u8, u8),
    /// Which address, and its value with flags in the top byte.
    Address(u8, u64),
    /// Which counter, and its value.
    Counter(u8, u16),
    /// A byte that starts no packet.
    Bad,
}

/// The packet that `bytes` starts with, and its length. `None` if it is cut off.
pub(super) fn read(bytes: &[u8]) -> Option<(Packet, usize)> {
    // A prefix gives the upper bits of an address's or a counter's index.
    let (upper, header, start) = match *bytes {
        [0x00, ..] => return Some((Packet::Padding, 1)),
        [0x01, ..] => return Some((Packet::End, 1)),
        [0x20..=0x23, 0x00, ..] => return Some((Packet::Padding, 2)),
        [prefix @ 0x20..=0x23, header @ (0x98..=0x9f | 0xb0..=0xb7), ..] => ((prefix & 3) << 3, header, 2),
        [] | [0x20..=0x23] => return None,
        [header, ..] => (0, header, 1),
    };
    let packet: fn(u8, u64) -> Packet = match header {
        0x71 => |_, value| Packet::Timestamp(value),
        0x42 | 0x52 | 0x62 | 0x72 => |_, value| Packet::Events(value),
        0x43 | 0x53 | 0x63 | 0x73 => |_, value| Packet::DataSource(value),
        0x64..=0x67 => |_, value| Packet::Context(value as u32),
        0x48..=0x4b => |class, value| Packet::Operation(class, value as u8),
        0xb0..=0xb7 => Packet::Address,
        0x98..=0x9f => |index, value| Packet::Counter(index, value as u16),
        _ => return Some((Packet::Bad, 1)),
    };
    let end = start + (1 << (header >> 4 & 3));
    let value = bytes.get(start..end)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
    Some((packet(upper | header & 7, value), end))
}

pub(super) fn all(mut bytes: &[u8]) -> impl Iterator<Item = (Packet, usize)> {
    std::iter::from_fn(move || read(bytes).inspect(|(_, length)| bytes = &bytes[*length..]))
}
