//! Long lists of numbers, as the page gets them.
//!
//! A column is the count of bytes in its widest number, and then each of those bytes for all of its numbers in
//! turn. Like bytes compress well together, and this takes a quarter less room than digits do.

use std::io::{self, Write};

/// One thread's part of a column. There can be very many threads, so it has a single buffer.
#[derive(Default)]
pub(super) struct Part {
    /// The numbers, each in `width` bytes with the lowest first.
    bytes: Vec<u8>,
    width: usize,
    count: usize,
    last: i64,
}

impl Part {
    pub(super) fn push(&mut self, value: i64) {
        let unsigned = value << 1 ^ value >> 63;
        let width = (i64::BITS - unsigned.leading_zeros()).div_ceil(8) as usize;
        if width > self.width {
            let numbers = (0..self.count).flat_map(|index| (0..width).map(move |byte| (index, byte)));
            self.bytes = numbers.map(|(index, byte)| self.byte(index, byte)).collect();
            self.width = width;
        }
        self.bytes.extend(&unsigned.to_le_bytes()[..self.width]);
        (self.count, self.last) = (self.count + 1, value);
    }

    fn byte(&self, index: usize, byte: usize) -> u8 {
        if byte < self.width { self.bytes[index * self.width + byte] } else { 0 }
    }

    /// Adds how far `value` is from the one before.
    pub(super) fn push_difference(&mut self, value: i64) {
        self.push(value.wrapping_sub(self.last));
        self.last = value;
    }
}

pub(super) fn write(out: &mut impl Write, column: &[Part]) -> io::Result<()> {
    let width = column.iter().map(|part| part.width).max().unwrap_or(0);
    out.write_all(&[width as u8])?;
    for (byte, part) in (0..width).flat_map(|byte| column.iter().map(move |part| (byte, part))) {
        out.write_all(&Vec::from_iter((0..part.count).map(|index| part.byte(index, byte))))?;
    }
    Ok(())
}
