//! `perf-PID.map`: a line of start, size and name for each function.

use std::io::{self, BufRead, Read};

use super::Function;

const LARGEST_READ: u64 = 512 << 20;

/// Reads from the byte `consumed`, at which `reader` is positioned. While the file is still `growing`, a line
/// without its end is left for the next time.
pub(super) fn read(
    reader: impl BufRead,
    consumed: &mut u64,
    growing: bool,
    found: &mut Vec<Function>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_READ).read_to_end(&mut bytes)?;
    if growing {
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
    }
    *consumed += bytes.len() as u64;
    found.extend(encoding_rs::UTF_8.decode(&bytes).0.split(['\n', '\r']).filter_map(parse_line));
    Ok(())
}

fn parse_line(line: &str) -> Option<Function> {
    let number = |text: &str| {
        u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16).ok()
    };
    let (start, rest) = line.trim().split_once([' ', '\t'])?;
    let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
    Some(Function {
        start: number(start)?,
        size: number(size)?,
        name: name.trim_start().to_owned(),
        time: None,
        moved_from: None,
        eh_frame: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_read_and_half_a_line_waits() {
        let (mut consumed, mut found) = (0, Vec::new());
        read(
            &b"0x10 0x8 void A.run()\r\nnonsense\n20 4 JS:*fib a.js:1\n30 4 ha"[..],
            &mut consumed,
            true,
            &mut found,
        )
        .unwrap();
        let found: Vec<_> =
            found.iter().map(|function| (function.start, function.size, function.name.as_str())).collect();
        assert_eq!(found, [(0x10, 8, "void A.run()"), (0x20, 4, "JS:*fib a.js:1")]);
        assert_eq!(consumed, 52);
    }

    #[test]
    fn a_map_saved_on_windows_reads_the_same() {
        let [clean, saved] =
            ["ab0 1f f\nac0 4 g h\n", "\u{feff}0XAB0 1F f\r\n\r\nAC0\t4\tg h \r\n"].map(|text| {
                let mut found = Vec::new();
                read(text.as_bytes(), &mut 0, false, &mut found).map(|()| found).unwrap()
            });
        assert_eq!((saved.len(), saved), (2, clean));
    }
}
