//! Long lists of numbers, as the page gets them.
//!
//! A column is the count of bytes in its widest number, and then each of those bytes for all of its numbers in
//! turn. Like bytes compress well together, and this takes a quarter less room than digits do.

use std::io::{self, Read, Write};

/// One thread's part of a column.
#[derive(Default)]
pub(super) struct Part {
    count: usize,
    /// Each byte of the numbers, as far as the last one in which it is not zero.
    planes: [Vec<u8>; 8],
    last: i64,
}

impl Part {
    pub(super) fn push(&mut self, value: i64) {
        let unsigned = value << 1 ^ value >> 63;
        for (plane, byte) in self.planes.iter_mut().zip(unsigned.to_le_bytes()).filter(|(_, byte)| *byte != 0)
        {
            plane.resize(self.count, 0);
            plane.push(byte);
        }
        (self.count, self.last) = (self.count + 1, value);
    }

    /// Adds how far `value` is from the one before.
    pub(super) fn push_difference(&mut self, value: i64) {
        self.push(value.wrapping_sub(self.last));
        self.last = value;
    }
}

pub(super) fn write(out: &mut impl Write, column: &[Part]) -> io::Result<()> {
    let widest =
        column.iter().filter_map(|part| part.planes.iter().rposition(|plane| !plane.is_empty())).max();
    let width = widest.map_or(0, |byte| byte + 1);
    out.write_all(&[width as u8])?;
    for (byte, part) in (0..width).flat_map(|byte| column.iter().map(move |part| (byte, part))) {
        io::copy(&mut part.planes[byte].as_slice().chain(io::repeat(0)).take(part.count as u64), out)?;
    }
    Ok(())
}
