//! The fields of a tracepoint's record as one line of text.
//!
//! A format's `print fmt` is a C expression that needs the kernel's macros and enums, so it is not evaluated.
//! Each field is shown by its type.

use std::fmt::{self, Write};

use super::{Field, Shape};

const LONGEST_NAME: usize = 256;
const MAX_ELEMENTS: usize = 64;
/// No further field is added to a line of this many bytes. Only fields that overlap can make it much longer.
const LONGEST_LINE: usize = 32 << 10;

/// The record `raw` as `name=value` pairs, without the fields that all tracepoints have. A value that the record
/// is too short for is `?`. The text has no control characters.
pub fn render(fields: &[Field], raw: &[u8]) -> String {
    let mut line = String::new();
    for field in fields.iter().filter(|field| !field.name.starts_with("common_")) {
        if line.len() >= LONGEST_LINE {
            return line + " ...";
        }
        if !line.is_empty() {
            line.push(' ');
        }
        push_escaped(&mut line, &field.name[..field.name.floor_char_boundary(LONGEST_NAME)]);
        line.push('=');
        // Writing to a string cannot fail.
        _ = push_value(&mut line, field, raw);
    }
    line
}

fn push_value(line: &mut String, field: &Field, raw: &[u8]) -> fmt::Result {
    // An array without a size takes up the rest of the record.
    let is_flexible = field.shape == Shape::Array && field.size == 0;
    let Some(bytes) = (if is_flexible { raw.get(field.offset..) } else { field.bytes(raw) }) else {
        return line.write_char('?');
    };
    if let Shape::Number { .. } = field.shape {
        return push_number(line, field, bytes);
    }
    let element = element_type(&field.declaration);
    if element == "char" {
        let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        push_escaped(line, String::from_utf8_lossy(text).trim_end_matches('\n'));
        return Ok(());
    }
    let width = element_bytes(field, element).filter(|width| bytes.len() % width == 0).unwrap_or(1);
    line.push('[');
    for (index, bytes) in bytes.chunks(width).enumerate() {
        if index > 0 {
            line.push(',');
        }
        if index == MAX_ELEMENTS {
            line.push_str("...");
            break;
        }
        push_number(line, field, bytes)?;
    }
    line.write_char(']')
}

fn push_number(line: &mut String, field: &Field, bytes: &[u8]) -> fmt::Result {
    if field.is_hex {
        write!(line, "{:#x}", field.abi.order.number(bytes))
    } else {
        write!(line, "{}", field.integer(bytes))
    }
}

fn push_escaped(line: &mut String, text: &str) {
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
}

/// `char` for `__data_loc const char[]`.
fn element_type(declaration: &str) -> &str {
    let element = declaration.split('[').next().unwrap_or_default();
    ["__data_loc ", "__rel_loc ", "const "]
        .iter()
        .fold(element, |rest, word| rest.trim_start_matches(word))
        .trim()
}

/// The size of an array's elements: from their number where the format gives it, or else from their type.
fn element_bytes(field: &Field, element: &str) -> Option<usize> {
    let count = field.declaration.strip_suffix(']').and_then(|rest| rest.split_once('[')?.1.parse().ok());
    let counted =
        count.and_then(|count| field.size.checked_div(count)).filter(|_| field.shape == Shape::Array);
    let by_type = || match element.trim_start_matches("unsigned ").trim_start_matches('_') {
        "u16" | "s16" | "le16" | "be16" | "uint16_t" | "int16_t" | "short" => Some(2),
        "u32" | "s32" | "le32" | "be32" | "uint32_t" | "int32_t" | "int" | "unsigned" | "pid_t" => Some(4),
        "u64" | "s64" | "le64" | "be64" | "uint64_t" | "int64_t" | "long long" => Some(8),
        "long" | "size_t" | "cpumask_t" => Some(field.abi.long_bytes.into()),
        other => other.ends_with('*').then_some(field.abi.long_bytes.into()),
    };
    counted.or_else(by_type).filter(|width| matches!(width, 1 | 2 | 4 | 8))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ByteOrder;
    use crate::tracepoint::{Abi, fields, fields_of};

    #[test]
    fn each_type_is_shown_alike_in_both_byte_orders() {
        let format = "name: made_up
            field:short common_type;\toffset:0;\tsize:2;\tsigned:0;
            field:short prio;\toffset:2;\tsize:2;\tsigned:1;
            field:char comm[COMM_LEN];\toffset:4;\tsize:4;\tsigned:0;
            field:const void * page;\toffset:8;\tsize:4;\tsigned:0;
            field:unsigned long site;\toffset:12;\tsize:4;\tsigned:0;
            field:__data_loc char[] path;\toffset:16;\tsize:4;\tsigned:0;
            field:__data_loc long[] deltas;\toffset:20;\tsize:4;\tsigned:1;
            field:port_t ports[2];\toffset:24;\tsize:4;\tsigned:0;
            field:int beyond;\toffset:400;\tsize:4;\tsigned:1;
            field:char rest[];\toffset:40;\tsize:0;\tsigned:0;\nprint fmt: \"prio=%d site=%pS\", REC->prio";
        for order in [ByteOrder::Little, ByteOrder::Big] {
            let number = |value: i32, size: usize| match order {
                ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
                ByteOrder::Big => value.to_be_bytes()[4 - size..].to_vec(),
            };
            let raw = [
                [number(9, 2), number(-3, 2), b"nap\0".to_vec()].concat(),
                [0x1000, 0xabc, 4 << 16 | 28, 8 << 16 | 32].map(|value| number(value, 4)).concat(),
                [number(80, 2), number(443, 2), b"/\x1b\n.".to_vec()].concat(),
                [number(-1, 4), number(2, 4), b"end\n\0".to_vec()].concat(),
            ];
            assert_eq!(
                render(&fields_of(format, Abi { order, long_bytes: 4 }), &raw.concat()),
                r"prio=-3 comm=nap page=0x1000 site=0xabc path=/\u{1b}\n. deltas=[-1,2] ports=[80,443] beyond=? rest=end"
            );
        }
    }

    #[test]
    fn arguments_of_system_calls_are_in_hex_and_results_are_not() {
        let raw = [257i64, 16, -2].map(i64::to_ne_bytes).concat();
        let line = |name: &str, field: &str| {
            render(&fields(&format!("name: {name}\nfield:long id;offset:0;size:8;signed:1;\n{field}")), &raw)
        };
        assert_eq!(
            line("sys_enter", "field:unsigned long args[2];offset:8;size:16;signed:0;"),
            "id=257 args=[0x10,0xfffffffffffffffe]"
        );
        assert_eq!(line("sys_enter_close", "field:int fd;offset:8;size:8;signed:0;"), "id=257 fd=0x10");
        assert_eq!(line("sys_exit", "field:long ret;offset:16;size:8;signed:1;"), "id=257 ret=-2");
    }

    #[test]
    fn long_arrays_and_long_lines_are_cut() {
        let raw = vec![b'a'; 60_000];
        assert!(render(&fields("field:u8 data[999];offset:0;size:999;"), &raw).ends_with(",97,...]"));
        assert!(render(&fields(&"field:char text[];offset:0;size:0;\n".repeat(500)), &raw).len() < 100_000);
    }
}
