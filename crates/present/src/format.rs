//! The kinds of file that we write, and how to know one by its first bytes.

use std::io::Read;

use flate2::read::GzDecoder;

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Our web page.
    Page,
    /// Folded stacks.
    Folded,
    /// A pprof profile.
    Pprof,
    /// A flame graph.
    Svg,
    /// A profile for Firefox's viewer.
    Firefox,
    /// A Perfetto trace.
    Perfetto,
}

impl Format {
    /// How much of a file [`recognises`](Self::recognises) needs. One folded stack can be very long.
    pub const START_BYTES: u64 = 1 << 20;

    /// A file of this kind, in words.
    pub fn title(self) -> &'static str {
        match self {
            Self::Page => "a page of stallscope's",
            Self::Folded => "a file of folded stacks",
            Self::Pprof => "a pprof profile of stallscope's",
            Self::Svg => "a flame graph",
            Self::Firefox => "a Firefox profile",
            Self::Perfetto => "a Perfetto trace of stallscope's",
        }
    }

    /// Whether a file that begins with `start` is one that we could have written in this format.
    pub fn recognises(self, start: &[u8]) -> bool {
        let head = String::from_utf8_lossy(&start[..start.len().min(1024)]);
        match self {
            Self::Page => head.starts_with("<!doctype html>") && head.contains("<title>stallscope</title>"),
            Self::Svg => head.starts_with("<?xml") && head.contains("Flame graph stack visualization"),
            Self::Firefox => head.starts_with(r#"{"meta":{"categories":["#),
            // The first packet only names its sequence and clears its state.
            Self::Perfetto => start.starts_with(b"\x0a\x04\x50\x01\x68\x01"),
            Self::Pprof => {
                // The first sample type is made of the first two strings, and the second follows it.
                let mut types = [0; 8];
                GzDecoder::new(start).read_exact(&mut types).is_ok()
                    && types == *b"\x0a\x04\x08\x01\x10\x02\x0a\x04"
            }
            Self::Folded => {
                let text = String::from_utf8_lossy(start);
                let is_stack = |line: &str| {
                    line.rsplit_once(' ')
                        .is_some_and(|(stack, count)| stack.contains(';') && count.parse::<u64>().is_ok())
                };
                text.rsplit_once('\n').is_some_and(|(whole_lines, _)| whole_lines.lines().all(is_stack))
            }
        }
    }
}
