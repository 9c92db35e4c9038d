//! HotSpot's compressed numbers, which are the UNSIGNED5 of Pack200.

/// From JDK 20 no byte of a number is zero.
const FIRST_WITHOUT_ZEROS: u32 = 20;

pub(super) struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    lowest_byte: u8,
}

impl<'a> Stream<'a> {
    pub(super) fn new(bytes: &'a [u8], version: u32) -> Self {
        Self { bytes: bytes.iter(), lowest_byte: u8::from(version >= FIRST_WITHOUT_ZEROS) }
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.bytes.next().copied()
    }

    /// Each byte counts 64 times as much as the one before. One below 192 is the last, and so is the fifth.
    pub(super) fn number(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.lowest_byte)?) << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// The lowest bit is the sign.
    pub(super) fn signed(&mut self) -> Option<i32> {
        let number = self.number()?;
        Some((number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_each_version_writes_them() {
        let numbers = |bytes: &[u8], version| {
            let mut stream = Stream::new(bytes, version);
            Vec::from_iter(std::iter::from_fn(|| stream.number()))
        };
        assert_eq!(numbers(&[0, 191, 192, 0, 232, 12], 17), [0, 191, 192, 1000]);
        assert_eq!(numbers(&[1, 191, 192, 1, 233, 13], 21), [0, 190, 191, 1000]);
        assert_eq!(numbers(&[0], 21), []);
        assert_eq!([[3], [4]].map(|bytes| Stream::new(&bytes, 17).signed()), [Some(-2), Some(2)]);
    }
}
