//! A code object's table of lines, in the three forms that it has had.

/// The line of each run of instructions, by the offset in bytes at which the run ends. Line zero is none.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct LineTable(Vec<(u32, u32)>);

impl LineTable {
    /// A damaged `table` gives the lines up to the damage.
    pub(super) fn decode(minor: u8, table: &[u8], first_line: u32) -> Self {
        let mut lines = Self::default();
        match minor {
            ..=9 => lines.add_increments(table, first_line),
            10 => lines.add_ranges(table, first_line),
            _ => _ = lines.add_locations(table, first_line),
        }
        lines.0.shrink_to_fit();
        lines
    }

    fn push(&mut self, bytes: u32, line: u32) {
        match self.0.last_mut() {
            Some((end, last)) if *last == line => *end = end.saturating_add(bytes),
            last => {
                let start = last.map_or(0, |(end, _)| *end);
                self.0.extend((bytes > 0).then_some((start.saturating_add(bytes), line)));
            }
        }
    }

    /// `co_lnotab`: after so many bytes, the line changes by so much.
    fn add_increments(&mut self, table: &[u8], mut line: u32) {
        for [bytes, change] in table.as_chunks().0 {
            self.push((*bytes).into(), line);
            line = line.wrapping_add_signed(change.cast_signed().into());
        }
        self.push(u32::MAX, line);
    }

    /// That of 3.10: the line changes by so much, for so many bytes.
    fn add_ranges(&mut self, table: &[u8], mut line: u32) {
        for [bytes, change] in table.as_chunks().0 {
            let change = Some(change.cast_signed()).filter(|change| *change != i8::MIN);
            line = line.wrapping_add_signed(change.unwrap_or(0).into());
            self.push((*bytes).into(), change.map_or(0, |_| line));
        }
    }

    /// From 3.11: only the first byte of an entry has its top bit set. It has the entry's form and its length in units of
    /// two bytes. Columns follow, which are not needed.
    fn add_locations(&mut self, table: &[u8], mut line: u32) -> Option<()> {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (form, units) = (entry[0] >> 3 & 15, u32::from(entry[0] & 7) + 1);
            let change = match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_number(&entry[1..])?,
                _ => 0,
            };
            line = line.wrapping_add_signed(change);
            self.push(2 * units, if form == 15 { 0 } else { line });
        }
        Some(())
    }

    pub(super) fn line_at(&self, offset: u32) -> u32 {
        self.0.get(self.0.partition_point(|(end, _)| *end <= offset)).map_or(0, |(_, line)| *line)
    }
}

/// Six bits in each byte, lowest first, and the seventh if more follow. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)? + 1;
    let number = bytes[..length].iter().rev().fold(0, |sum, byte| sum << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tables are of one function with a loop, and 300 empty lines before its last. The lines are those of `dis`.
    #[test]
    fn each_form_gives_the_lines_that_python_does() {
        for (minor, table, starts) in [
            (9, "0001040104010a7f007f002f", &[(0, 2), (4, 3), (8, 4), (18, 305)][..]),
            (10, "04010401080104ff007f007f0430", &[(0, 2), (4, 3), (8, 4), (16, 3), (20, 305)]),
            (
                14,
                "8000d808098041df0a0bd8080988518d068a01f05a09000c0d8048",
                &[(0, 1), (2, 2), (6, 3), (22, 4), (44, 305)],
            ),
        ] {
            let lines = LineTable::decode(minor, &hex::decode(table).unwrap(), 1);
            for [(start, line), (end, next)] in starts.array_windows() {
                assert_eq!(
                    [*start, end - 2, *end].map(|offset| lines.line_at(offset)),
                    [*line, *line, *next],
                    "3.{minor}"
                );
            }
        }
    }
}
