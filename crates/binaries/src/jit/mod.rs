//! Names for code that a process generated, from the files that its runtime writes for profilers.
//!
//! Runtimes reuse addresses, so a name is valid only from a certain time on. A jitdump file gives that time.
//! A perf map does not, but it is read as it grows, and a line cannot be older than the last read
//! that lacked it.

mod dump;
mod map;
mod runtime;
mod symbol_file;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use stallscope_host::Process;
use stallscope_types::{Address, Arch, Miss, MissReason, Pid, Timestamp};

pub use runtime::runtime_of;
use symbol_file::{Format, Lifetime, SymbolFile};

use crate::find::{Finder, Root};
use crate::unwind::{Rule, Trampoline, generated_rule};

/// The bits of each size of block. A function is indexed by the smallest blocks that it fits in, of which
/// it touches two at most. One that fits in none is taken for damage.
const BLOCK_BITS: [u32; 3] = [12, 22, 32];

/// A function that a runtime announced.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Function {
    start: u64,
    size: u64,
    name: String,
    /// When it was generated, if the file says.
    time: Option<Timestamp>,
    /// Where it started before, if it was moved and so has the name of what was there.
    moved_from: Option<u64>,
    /// Its unwind table.
    eh_frame: Option<Arc<[u8]>>,
}

/// The generated code of one process.
#[derive(Default)]
pub struct JitSymbols {
    root: Option<Root>,
    lifetime: Lifetime,
    files: Vec<SymbolFile>,
    last_read: Timestamp,
    /// Each function, and the earliest moment from which it may have existed.
    functions: Vec<(Function, Timestamp)>,
    blocks: FxHashMap<(u32, u64), Vec<usize>>,
    /// The last function to start at each address.
    latest: FxHashMap<u64, usize>,
}

impl JitSymbols {
    /// For a running process, which writes its map inside its own namespaces.
    pub fn live(process: &Process, inner_pid: Pid) -> Self {
        let root = process.live_directory().and_then(|directory| Root::of_process(&directory).ok());
        let mut symbols = Self {
            root: Some(root.unwrap_or_default()),
            lifetime: Lifetime { started: process.start_time(), ended: None },
            ..Self::default()
        };
        symbols.add_file(Format::Map, &map_path(inner_pid), None);
        symbols
    }

    /// For a process in a recording. If that was made on this machine, `written_here` says when, and
    /// `/tmp` is searched too.
    pub fn recorded(finder: &Finder, pid: Pid, written_here: Option<SystemTime>) -> Self {
        let sysroot = finder.places.sysroot.as_deref().and_then(|path| Root::at(path).ok());
        let lifetime = Lifetime { started: None, ended: written_here.filter(|_| sysroot.is_none()) };
        let mut symbols =
            Self { root: sysroot.or(written_here.map(|_| Root::default())), lifetime, ..Self::default() };
        symbols.add_file(Format::Map, &map_path(pid), Some(finder));

        symbols
    }

    /// Adds the jitdump file at `path`. Its times are used if samples are on the monotonic clock too.
    pub fn add_dump(&mut self, finder: &Finder, path: &Path, has_monotonic_clock: bool) {
        self.add_file(Format::Dump { has_monotonic_clock }, path, Some(finder));
    }

    fn add_file(&mut self, format: Format, path: &Path, finder: Option<&Finder>) {
        let given =
            finder.into_iter().flat_map(|finder| finder.given_files(path.file_name().unwrap_or_default()));
        let given = given.map(|path| (None, path.clone()));
        let places = given.chain(self.root.clone().map(|root| (Some(root), path.to_owned()))).collect();
        self.files.push(SymbolFile::new(format, places));
    }

    /// Reads what the files have gained. `now` is the current time on the clock of the samples.
    pub fn refresh(&mut self, now: Timestamp) {
        let mut found = Vec::new();
        for file in &mut self.files {
            // What is unreadable now is tried again next time.
            let _ = file.read(self.lifetime, &mut found);
        }
        for mut function in found {
            if let Some(start) = function.moved_from {
                let Some(earlier) = self.latest.get(&start) else { continue };
                let Function { name, eh_frame, .. } = self.functions[*earlier].0.clone();
                function = Function { name, eh_frame, ..function };
            }
            if self.is_current(&function) {
                continue;
            }
            let Some(bits) = BLOCK_BITS.into_iter().find(|bits| function.size <= 1 << bits) else { continue };
            for block in function.start >> bits..=function.start.saturating_add(function.size) >> bits {
                self.blocks.entry((bits, block)).or_default().push(self.functions.len());
            }
            self.latest.insert(function.start, self.functions.len());
            let since = function.time.unwrap_or(self.last_read);
            self.functions.push((function, since));
        }
        self.last_read = now;
    }

    /// Whether a line of a map only repeats a function that is still current.
    fn is_current(&self, function: &Function) -> bool {
        /// Beyond this many later functions nearby, the line is merely kept twice.
        const MAX_COMPARED: usize = 256;
        let Some(&index) =
            self.latest.get(&function.start).filter(|index| self.functions[**index].0 == *function)
        else {
            return false;
        };
        let end = function.start.saturating_add(function.size);
        let is_apart =
            |other: &Function| other.start >= end || other.start.saturating_add(other.size) <= function.start;
        let blocks =
            BLOCK_BITS.into_iter().flat_map(|bits| [(bits, function.start >> bits), (bits, end >> bits)]);
        blocks.filter_map(|block| self.blocks.get(&block)).all(|block| {
            let later = &block[block.partition_point(|other| *other <= index)..];
            later.len() <= MAX_COMPARED && later.iter().all(|other| is_apart(&self.functions[*other].0))
        })
    }

    /// The rule at `address` in the `function` that [`find`](Self::find) gave, if what its runtime published tells that.
    pub fn rule(&self, arch: Arch, function: usize, address: Address) -> Option<Rule> {
        let (function, _) = self.functions.get(function)?;
        let inside = address.0.checked_sub(function.start)?;
        match &function.eh_frame {
            Some(table) => generated_rule(arch, table, inside),
            None if function.name.starts_with("py::") => {
                Trampoline::rule_by_size(arch, function.size, inside as usize)
            }
            None => None,
        }
    }

    /// The function that was at `address` at `time`: a number that tells it from others, and its name.
    pub fn find(&self, address: Address, time: Timestamp) -> Option<(usize, &str)> {
        let blocks = BLOCK_BITS.iter().filter_map(|bits| self.blocks.get(&(*bits, address.0 >> bits)));
        let covering = blocks
            .flatten()
            .map(|index| (*index, &self.functions[*index]))
            .filter(|(_, (function, _))| address.0.wrapping_sub(function.start) < function.size);
        let current = covering
            .clone()
            .filter(|(_, (_, since))| *since <= time)
            .max_by_key(|(index, (_, since))| (*since, *index));
        // Some runtimes write their whole map only when they exit.
        let found = current.or_else(|| {
            covering.filter(|(_, (function, _))| function.time.is_none()).min_by_key(|(index, _)| *index)
        });
        found.map(|(index, (function, _))| (index, function.name.as_str()))
    }

    /// Why [`find`](Self::find) does not know an address, with the files that were tried.
    pub fn miss(&self) -> Miss {
        let searched = self.files.iter().flat_map(|file| file.attempts.iter().cloned()).collect();
        Miss { reason: MissReason::JitWithoutMap, searched }
    }
}

/// Whether a process that maps `path` as code is announcing a jitdump file.
pub fn is_dump(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

fn map_path(pid: Pid) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;
    use std::time::Duration;

    use stallscope_host::Host;

    use super::*;
    use crate::find::Places;

    #[test]
    fn a_reused_address_keeps_its_old_name_for_old_samples() {
        let directory = tempfile::tempdir().unwrap();
        let mut map = File::create(directory.path().join("perf-7.map")).unwrap();
        let finder = Finder::new(
            Host::system(),
            Places { symbols: vec![directory.path().into()], ..Places::default() },
        );
        let mut symbols = JitSymbols::recorded(&finder, Pid(7), None);
        writeln!(map, "ff0 20 old").unwrap();
        symbols.refresh(Timestamp(100));
        writeln!(map, "1000 8 new\n5000 8 late").unwrap();
        symbols.refresh(Timestamp(200));
        let name = |address, time| symbols.find(Address(address), Timestamp(time)).map(|(_, name)| name);
        assert_eq!(
            [name(0x1004, 50), name(0x1004, 150), name(0x5000, 50)],
            [Some("old"), Some("new"), Some("late")]
        );
        assert_eq!(name(0x1010, 150), None);
    }

    #[test]
    fn a_map_that_is_written_anew_is_read_anew_whatever_its_length() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("perf-7.map");
        std::fs::write(&path, "").unwrap();
        let places = Places { symbols: vec![directory.path().into()], ..Places::default() };
        let mut symbols = JitSymbols::recorded(&Finder::new(Host::system(), places), Pid(7), None);
        for (time, name) in (1..).zip(["first", "a longer one", "the same one", "short", "replaced"]) {
            if name == "replaced" {
                std::fs::remove_file(&path).unwrap();
            }
            std::fs::write(&path, format!("10 8 {name}\n20 8 kept\n")).unwrap();
            File::open(&path)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(time))
                .unwrap();
            symbols.refresh(Timestamp(time));
            assert_eq!(symbols.find(Address(0x10), Timestamp(time)).map(|(_, name)| name), Some(name));
        }
        assert_eq!(symbols.functions.len(), 6);
    }

    #[test]
    fn a_function_of_any_size_takes_two_places_in_the_index_at_most() {
        let directory = tempfile::tempdir().unwrap();
        let lines = "fff 100000000 vast\n5000 80000 large\n6000 8 small\n0 100000001 absurd\n";
        std::fs::write(directory.path().join("perf-7.map"), lines).unwrap();
        let places = Places { symbols: vec![directory.path().into()], ..Places::default() };
        let mut symbols = JitSymbols::recorded(&Finder::new(Host::system(), places), Pid(7), None);
        symbols.refresh(Timestamp(1));
        let names = [0, 0x6000, 0x8_4fff, 0x1_0000_0ffe]
            .map(|address| symbols.find(Address(address), Timestamp(2)).map(|(_, name)| name));
        assert_eq!(names, [None, Some("small"), Some("large"), Some("vast")]);
        assert_eq!(symbols.blocks.values().flatten().count(), 4);
    }

    #[test]
    fn code_that_moves_after_a_read_keeps_its_name() {
        let directory = tempfile::tempdir().unwrap();
        let mut dump = File::create(directory.path().join("jit-7.dump")).unwrap();
        let mut write =
            |words: &[u64]| words.iter().for_each(|word| dump.write_all(&word.to_le_bytes()).unwrap());
        let finder = Finder::new(
            Host::system(),
            Places { symbols: vec![directory.path().into()], ..Places::default() },
        );
        let mut symbols = JitSymbols::recorded(&finder, Pid(7), None);
        symbols.add_dump(&finder, Path::new("jit-7.dump"), true);
        write(&[0x1_4a69_5444, 40, 0, 0, 0]);
        write(&[64 << 32, 10, 0, 0x1000, 0x1000, 8, 1, u64::from(b'f')]);
        symbols.refresh(Timestamp(20));
        write(&[64 << 32 | 1, 30, 0, 0x5000, 0x1000, 0x5000, 8, 1]);
        symbols.refresh(Timestamp(40));
        assert_eq!(symbols.find(Address(0x5004), Timestamp(35)).map(|(_, name)| name), Some("f"));
    }
}
