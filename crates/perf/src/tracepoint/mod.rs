//! Where the fields of a tracepoint lie. That differs between kernels, so it is read from the tracepoint's
//! `format` file, in tracefs or as a copy in perf.data.

mod text;

use rustc_hash::FxHashSet;

pub use text::render;

use crate::ByteOrder;

/// Several times what the kernel's largest tracepoint has.
const MAX_FIELDS: usize = 512;

/// How the kernel that wrote a record lays out numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abi {
    pub(crate) order: ByteOrder,
    pub(crate) long_bytes: u8,
}

/// One field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Its type in C, such as `pid_t` or `char[16]`.
    pub declaration: String,
    /// What it holds.
    pub shape: Shape,
    offset: usize,
    size: usize,
    is_signed: bool,
    /// Whether it is an address, a mask or an argument of a system call.
    is_hex: bool,
    abi: Abi,
}

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// An integer or a pointer.
    Number {
        /// Whether it can be negative.
        is_signed: bool,
    },
    /// An array of fixed length.
    Array,
    /// The offset and length of an array that comes after the fields: `__data_loc` or `__rel_loc`.
    Elsewhere {
        /// Whether the offset counts from the end of this field, and not from the record's start.
        is_relative: bool,
    },
}

/// The fields in a `format` file of this machine. Lines that are not understood are left out.
pub fn fields(format: &str) -> Vec<Field> {
    fields_of(format, Abi { order: ByteOrder::NATIVE, long_bytes: size_of::<usize>() as u8 })
}

pub(crate) fn fields_of(format: &str, abi: Abi) -> Vec<Field> {
    let enters_syscall = heading(format, "name:").is_some_and(|name| name.starts_with("sys_enter"));
    let printed_in_hex = printed_in_hex(heading(format, "print fmt:").unwrap_or_default());
    let fields = format.lines().filter_map(|line| Field::parse(line, abi)).take(MAX_FIELDS);
    fields
        .map(|field| {
            let name = field.name.as_str();
            let is_hex = field.declaration.contains('*')
                || name.starts_with("__probe_")
                || printed_in_hex.contains(name)
                || (enters_syscall && !matches!(name, "__syscall_nr" | "nr" | "id"));
            Field { is_hex, ..field }
        })
        .collect()
}

/// What follows `key` on its line of a `format` file.
pub(crate) fn heading<'a>(format: &'a str, key: &str) -> Option<&'a str> {
    format.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The names that a `printf` format shows as `name=%p`, `name=%lx` or the like. Many addresses are declared as
/// `unsigned long`, and only this tells them from counts.
fn printed_in_hex(print_format: &str) -> FxHashSet<&str> {
    let pairs = print_format.split([' ', '"', ',']).filter_map(|word| word.split_once('='));
    pairs
        .filter_map(|(name, value)| {
            let conversion = value.trim_start_matches("0x").strip_prefix('%')?;
            let conversion =
                conversion.trim_start_matches(|c: char| c.is_ascii_digit() || "#hlLz".contains(c));
            conversion.starts_with(['p', 'x', 'X']).then_some(name)
        })
        .collect()
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str, abi: Abi) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let (whole, size) = (part("field:")?, part("size:")?.parse().ok()?);
        // A length may be an expression with spaces in it.
        let (head, lengths) =
            whole.split_at(whole.find('[').filter(|_| whole.ends_with(']')).unwrap_or(whole.len()));
        let (kind, name) = head.split_at(head.rfind([' ', '*'])? + 1);
        let is_signed = part("signed:") == Some("1");
        let shape = match kind.split(' ').next()? {
            "__data_loc" => Shape::Elsewhere { is_relative: false },
            "__rel_loc" => Shape::Elsewhere { is_relative: true },
            _ if lengths.is_empty() && matches!(size, 1 | 2 | 4 | 8) => Shape::Number { is_signed },
            _ => Shape::Array,
        };
        Some(Self {
            name: name.to_owned(),
            declaration: format!("{}{lengths}", kind.trim_end()),
            shape,
            offset: part("offset:")?.parse().ok()?,
            size,
            is_signed,
            is_hex: false,
            abi,
        })
    }

    /// Its bytes in the record `raw`.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let own = raw.get(self.offset..)?.get(..self.size)?;
        let Shape::Elsewhere { is_relative } = self.shape else { return Some(own) };
        let place = self.abi.order.number(<&[u8; 4]>::try_from(own).ok()?) as usize;
        let start = (place & 0xffff) + if is_relative { self.offset + self.size } else { 0 };
        raw.get(start..)?.get(..place >> 16)
    }

    /// Its value in the record `raw`, if it is a number.
    pub fn number(&self, raw: &[u8]) -> Option<i128> {
        let Shape::Number { .. } = self.shape else { return None };
        Some(self.integer(self.bytes(raw)?))
    }

    /// The value of the field, or of one of its elements, from its one to eight `bytes`.
    fn integer(&self, bytes: &[u8]) -> i128 {
        let value = i128::from(self.abi.order.number(bytes));
        // At the top of a wider number, a shift brings it down with its sign.
        let unused = 128 - 8 * bytes.len().clamp(1, 8);
        if self.is_signed { value << unused >> unused } else { value }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FORMAT: &str = "name: made_up\nformat:
        field:short int prio;\toffset:0;\tsize:2;\tsigned:1;
        field:u16 flags;\toffset:2;\tsize:2;\tsigned:0;
        field:char comm[2 * 2];\toffset:4;\tsize:4;\tsigned:0;
        field:__data_loc char[] path;\toffset:8;\tsize:4;\tsigned:0;
        field:__rel_loc char[] label;\toffset:12;\tsize:4;\tsigned:0;
        field:const void *site;\toffset:64;\tsize:8;\tsigned:0;\n\nprint fmt: \"prio=%d\", REC->prio";

    #[test]
    fn each_kind_of_field_is_read_from_where_the_format_says() {
        let raw = [
            &(-3i16).to_ne_bytes()[..],
            &0xfffdu16.to_ne_bytes(),
            b"ab\0\0",
            &(2u32 << 16 | 16).to_ne_bytes(),
            &(3u32 << 16 | 2).to_ne_bytes(),
            b"/xyes",
        ]
        .concat();
        let fields = fields(FORMAT);
        assert_eq!(
            fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>(),
            ["prio", "flags", "comm", "path", "label", "site"]
        );
        assert_eq!(
            fields.iter().map(|field| field.number(&raw)).collect::<Vec<_>>(),
            [Some(-3), Some(0xfffd), None, None, None, None]
        );
        assert_eq!(
            [2, 3, 4].map(|index| fields[index].bytes(&raw).unwrap()),
            [&b"ab\0\0"[..], b"/x", b"yes"]
        );
    }

    proptest! {
        #[test]
        fn no_format_and_no_record_cause_a_panic(kind in "(__rel_loc |__data_loc )?[a-c \\[\\]*é]{0,9}", offset in prop::sample::select(vec![0, 3, usize::MAX]), size in 0usize..10, raw: Vec<u8>) {
            for field in fields(&format!("field:{kind};offset:{offset};size:{size};signed:1;")) {
                prop_assert!(field.number(&raw).is_none() || field.bytes(&raw).is_some());
            }
        }
    }
}
