//! The kernel's list of its symbols, as in `/proc/kallsyms` and `System.map`.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use stallscope_types::{Address, KernelText};

use crate::find::{Root, describe};

/// A list with every option and hundreds of modules has a tenth of this.
const LARGEST_LIST: u64 = 256 << 20;
/// These mark where code ends, though their type says that they are code.
const END_MARKERS: [&str; 6] = ["_etext", "_einittext", "__init_end", "_end", "_edata", "__exittext_end"];

/// Why a list is of no use.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// It cannot be read.
    #[error("{}", describe(.0))]
    Io(#[from] std::io::Error),
    /// It is some other kind of file.
    #[error(
        "not a list of kernel symbols, whose lines read like `ffffffff81000000 T _text`; if it is compressed, unpack it"
    )]
    NotAList,
    /// It is larger than any kernel's.
    #[error("larger than {} MiB, so not a list of kernel symbols", LARGEST_LIST >> 20)]
    TooLarge,
    /// The kernel hid the addresses from whoever read it.
    #[error("every address in it is zero, because it was read without root or under kernel.kptr_restrict=2")]
    Hidden,
}

struct Entry {
    address: u64,
    name: Range<u32>,
    /// Empty for the kernel's image.
    module: Range<u32>,
    is_code: bool,
}

/// A parsed list. Symbols have no sizes, so each reaches as far as the next.
pub struct SymbolList {
    text: String,
    entries: Vec<Entry>,
    has_modules: bool,
    has_locals: bool,
}

impl SymbolList {
    /// Reads the list at `path`.
    pub fn read(path: &Path) -> Result<Self, ListError> {
        let file = Root::default().open(path)?;
        if file.metadata()?.len() > LARGEST_LIST {
            return Err(ListError::TooLarge);
        }
        let mut bytes = Vec::new();
        file.take(LARGEST_LIST).read_to_end(&mut bytes)?;
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    pub(super) fn parse(list: &str) -> Result<Self, ListError> {
        let (mut text, mut entries) = (String::new(), Vec::new());
        let mut add = |piece: &str| {
            text.push_str(piece);
            (text.len() - piece.len()) as u32..text.len() as u32
        };
        let (mut start, mut has_locals) = (0, false);
        for end in memchr::memchr2_iter(b'\n', b'\r', list.as_bytes()).chain([list.len()]) {
            let mut fields = list[std::mem::replace(&mut start, end + 1)..end].split_ascii_whitespace();
            let (Some(address), Some(kind), Some(name)) = (fields.next(), fields.next(), fields.next())
            else {
                continue;
            };
            let (Ok(address), [kind]) = (u64::from_str_radix(address, 16), kind.as_bytes()) else { continue };
            // Arm's mapping symbols, such as `$x`, only mark code or data, and absolute symbols are not addresses.
            if name.starts_with('$') || name.starts_with(".L") || kind.eq_ignore_ascii_case(&b'a') {
                continue;
            }
            let module = fields.next().unwrap_or_default().trim_matches(['[', ']']);
            let is_code = b"tTwW".contains(kind) && !END_MARKERS.contains(&name);
            has_locals |= *kind == b't';
            entries.push(Entry { address, name: add(name), module: add(module), is_code });
        }
        if entries.is_empty() {
            return Err(ListError::NotAList);
        }
        if entries.iter().all(|entry| entry.address == 0) {
            return Err(ListError::Hidden);
        }
        // Of the names for one address, the best goes last, where a search finds it.
        let underscores = |entry: &Entry| {
            text[entry.name.start as usize..entry.name.end as usize]
                .bytes()
                .take_while(|b| *b == b'_')
                .count()
        };
        entries.sort_by(|a, b| {
            a.address
                .cmp(&b.address)
                .then_with(|| a.is_code.cmp(&b.is_code).then(underscores(b).cmp(&underscores(a))))
        });
        Ok(Self {
            has_modules: entries.iter().any(|entry| !entry.module.is_empty()),
            has_locals,
            text,
            entries,
        })
    }

    fn text(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }

    fn image(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.module.is_empty())
    }

    /// The address of a symbol of the kernel's image.
    pub(super) fn address_of(&self, name: &str) -> Option<Address> {
        self.image().find(|entry| self.text(&entry.name) == name).map(|entry| Address(entry.address))
    }

    pub(super) fn has_modules(&self) -> bool {
        self.has_modules
    }

    /// Whether it has static functions too. Without them nothing shows where a global one ends.
    pub(super) fn has_locals(&self) -> bool {
        self.has_locals
    }

    /// The address of the last symbol of the kernel's image.
    pub(super) fn last_address(&self) -> Option<Address> {
        self.image().next_back().map(|entry| Address(entry.address))
    }

    /// Where the code of the kernel's image lies.
    pub fn kernel_text(&self) -> Option<KernelText> {
        let (anchor, start) =
            ["_text", "_stext"].into_iter().find_map(|name| Some((name, self.address_of(name)?)))?;
        Some(KernelText {
            anchor: anchor.to_owned(),
            start,
            end: self.address_of("_etext").or(self.last_address()),
        })
    }

    /// The address of the last symbol at or before `address`.
    pub(super) fn start_of(&self, address: Address) -> Option<u64> {
        Some(self.entries[..self.entries.partition_point(|entry| entry.address <= address.0)].last()?.address)
    }

    /// The function at `address`, and its module, which is empty for the kernel's image.
    pub fn find(&self, address: Address) -> Option<(&str, &str)> {
        /// The last function of a module has no neighbour to end it, and is taken to be at most this long.
        const LONGEST_LAST_FUNCTION: u64 = 16 << 10;
        let after = self.entries.partition_point(|entry| entry.address <= address.0);
        let entry = self.entries[..after].last().filter(|entry| entry.is_code && self.has_locals)?;
        let module = self.text(&entry.module);
        let is_enclosed =
            module != "bpf" && self.entries.get(after).is_some_and(|next| self.text(&next.module) == module);
        (is_enclosed || address.0 - entry.address < LONGEST_LAST_FUNCTION)
            .then(|| (self.text(&entry.name), module))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "c0000000 T _text\nc0000000 T start\nc0000100 t $x\nc0000200 T schedule\nc0000300 T _etext\n\
                        c0000400 D jiffies\nbf000000 t ext4_read\t[ext4]\n";

    #[test]
    fn only_code_has_names() {
        let list = SymbolList::parse(LIST).unwrap();
        let found = [0xc0000110, 0xc00002ff, 0xc0000300, 0xc0000404, 0xbf000010, 0xbf800000, 0x7ffff7fa];
        assert_eq!(
            found.map(|address| list.find(Address(address))),
            [
                Some(("start", "")),
                Some(("schedule", "")),
                None,
                None,
                Some(("ext4_read", "ext4")),
                None,
                None
            ]
        );
    }

    #[test]
    fn a_list_saved_on_windows_reads_the_same() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let upper_case = LIST.replace("c0", "C0").replace("bf", "BF");
        let utf16 = format!("\u{feff}\r\n{}", upper_case.replace('\n', "\r\n\r\n"));
        std::fs::write(&file, utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        let [saved, clean] = [SymbolList::read(file.path()), SymbolList::parse(LIST)].map(|list| {
            let list = list.unwrap();
            (list.entries.iter().map(|entry| entry.address).collect::<Vec<_>>(), list.text)
        });
        assert_eq!(saved, clean);
    }

    #[test]
    fn hidden_addresses_and_other_files_are_told_apart() {
        assert!(matches!(SymbolList::parse("00000000 T _text\n00000000 T start\n"), Err(ListError::Hidden)));
        assert!(matches!(SymbolList::parse("root:x:0:0:root:/root:/bin/sh\n"), Err(ListError::NotAList)));
    }
}
