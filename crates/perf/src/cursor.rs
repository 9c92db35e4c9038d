//! Bounds-checked reading of numbers in either byte order.

/// The byte order of the machine that wrote the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

impl ByteOrder {
    /// That of this machine.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// The number in up to eight `bytes`.
    pub(crate) fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append),
            Self::Big => bytes.iter().fold(0, append),
        }
    }

    fn u64(self, bytes: [u8; 8]) -> u64 {
        match self {
            Self::Little => u64::from_le_bytes(bytes),
            Self::Big => u64::from_be_bytes(bytes),
        }
    }
}

/// Bytes that do not hold what their header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record does not hold what its header says")]
pub struct Malformed;

/// An array of 64-bit numbers, still in the writer's byte order.
#[derive(Clone, Copy, Debug)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    order: ByteOrder,
}

impl<'a> Words<'a> {
    pub(crate) const EMPTY: Self = Self { words: &[], order: ByteOrder::NATIVE };

    pub(crate) fn native(words: &'a [[u8; 8]]) -> Self {
        Self { words, order: ByteOrder::NATIVE }
    }

    /// The numbers, in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = u64> + Clone + 'a {
        self.words.iter().map(move |word| self.order.u64(*word))
    }

    pub(crate) fn get(self, index: usize) -> Option<u64> {
        self.words.get(index).map(|word| self.order.u64(*word))
    }

    pub(crate) fn len(self) -> usize {
        self.words.len()
    }

    /// The words after the first `marker`, up to the next for which `is_end` holds.
    pub(crate) fn run_after(self, marker: u64, is_end: impl Fn(u64) -> bool) -> Self {
        let start = self.iter().position(|word| word == marker).map_or(self.len(), |at| at + 1);
        let length = self.iter().skip(start).take_while(|word| !is_end(*word)).count();
        Self { words: &self.words[start..start + length], order: self.order }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
    order: ByteOrder,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { rest: bytes, order }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn bytes(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(length).map_err(|_| Malformed)?;
        self.rest.split_off(..length).ok_or(Malformed)
    }

    /// The next `N` bytes, least significant first.
    fn number<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed)?;
        let mut bytes = *bytes;
        if self.order == ByteOrder::Big {
            bytes.reverse();
        }
        self.rest = rest;
        Ok(bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Malformed> {
        self.number().map(u16::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Malformed> {
        self.number().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        self.number().map(u64::from_le_bytes)
    }

    /// A field that is there only if `present`.
    #[inline]
    pub(crate) fn u64_if(&mut self, present: bool) -> Result<Option<u64>, Malformed> {
        present.then(|| self.u64()).transpose()
    }

    #[inline]
    pub(crate) fn words(&mut self, count: u64) -> Result<Words<'a>, Malformed> {
        let bytes = self.bytes(count.checked_mul(8).ok_or(Malformed)?)?;
        Ok(Words { words: bytes.as_chunks().0, order: self.order })
    }

    /// What is left, up to its first zero byte.
    pub(crate) fn c_string(&self) -> &'a [u8] {
        self.rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// A string and the zero byte that ends it.
    pub(crate) fn terminated_string(&mut self) -> Result<&'a [u8], Malformed> {
        let text = self.c_string();
        self.bytes(text.len() as u64 + 1).map(|_| text)
    }

    /// A string as perf.data headers hold it: a length, then zero-padded text.
    pub(crate) fn counted_string(&mut self) -> Result<String, Malformed> {
        let length = self.u32()?;
        let text = Self::new(self.bytes(length.into())?, self.order).c_string();
        Ok(String::from_utf8_lossy(text).into_owned())
    }
}
