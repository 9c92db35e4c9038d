//! Where the fields of a tracepoint lie. That differs between kernels, so it is read from tracefs.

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
    /// The place and length of an array that comes after the fields.
    Elsewhere {
        /// Whether the place counts from the end of this field, and not from the record's start.
        is_relative: bool,
    },
}

/// The fields in a `format` file. Lines that are not understood are left out.
pub fn fields(format: &str) -> Vec<Field> {
    format.lines().filter_map(Field::parse).collect()
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let (whole, size) = (part("field:")?, part("size:")?.parse().ok()?);
        // A length may be an expression with spaces in it.
        let (head, lengths) =
            whole.split_at(whole.find('[').filter(|_| whole.ends_with(']')).unwrap_or(whole.len()));
        let (kind, name) = head.split_at(head.rfind([' ', '*'])? + 1);
        let shape = match kind.split(' ').next()? {
            "__data_loc" => Shape::Elsewhere { is_relative: false },
            "__rel_loc" => Shape::Elsewhere { is_relative: true },
            _ if lengths.is_empty() && matches!(size, 1 | 2 | 4 | 8) => {
                Shape::Number { is_signed: part("signed:") == Some("1") }
            }
            _ => Shape::Array,
        };
        Some(Self {
            name: name.to_owned(),
            declaration: format!("{}{lengths}", kind.trim_end()),
            shape,
            offset: part("offset:")?.parse().ok()?,
            size,
        })
    }

    /// Its bytes in the record `raw`.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let own = raw.get(self.offset..)?.get(..self.size)?;
        let Shape::Elsewhere { is_relative } = self.shape else { return Some(own) };
        let place = u32::from_ne_bytes(own.try_into().ok()?) as usize;
        let start = (place & 0xffff) + if is_relative { self.offset + self.size } else { 0 };
        raw.get(start..)?.get(..place >> 16)
    }

    /// Its value in the record `raw`, if it is a number.
    pub fn number(&self, raw: &[u8]) -> Option<i128> {
        let Shape::Number { is_signed } = self.shape else { return None };
        let (mut wide, bytes) = ([0; 16], self.bytes(raw)?);
        // At the top of a wider number, a shift brings it down with its sign.
        let top = if cfg!(target_endian = "little") { wide.len() - bytes.len() } else { 0 };
        wide[top..][..bytes.len()].copy_from_slice(bytes);
        let unused = 8 * (wide.len() - bytes.len());
        Some(if is_signed {
            i128::from_ne_bytes(wide) >> unused
        } else {
            (u128::from_ne_bytes(wide) >> unused).cast_signed()
        })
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
