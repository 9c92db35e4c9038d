//! Following one perf map or jitdump file as its runtime appends to it or rewrites it.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stallscope_types::Attempt;

use super::{Function, dump, map};
use crate::find::{Root, describe};

/// This many bytes before the end of what has been read are compared, to see whether a map was rewritten.
const COMPARED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Map,
    Dump { has_monotonic_clock: bool },
}

/// A file from outside these times belongs to another process with the same pid.
#[derive(Clone, Copy, Default)]
pub(super) struct Lifetime {
    pub(super) started: Option<SystemTime>,
    pub(super) ended: Option<SystemTime>,
}

/// A perf map or a jitdump file, and the paths at which it is looked for.
pub(super) struct SymbolFile {
    format: Format,
    /// A place without a root is a file that the user gave, which is taken on trust.
    places: Vec<(Option<Root>, PathBuf)>,
    file: Option<File>,
    /// Its inode, length and time of last change when it was last read.
    stamp: (u64, u64, i64, i64),
    /// How much of it has been parsed, and the checksum of the end of that.
    consumed: u64,
    checksum: Option<u32>,
    pub(super) attempts: Vec<Attempt>,
}

impl SymbolFile {
    pub(super) fn new(format: Format, places: Vec<(Option<Root>, PathBuf)>) -> Self {
        Self {
            format,
            places,
            file: None,
            stamp: Default::default(),
            consumed: 0,
            checksum: None,
            attempts: Vec::new(),
        }
    }

    /// Adds the functions that are new in it to `found`, or all if it was rewritten, as HotSpot's map is.
    pub(super) fn read(&mut self, lifetime: Lifetime, found: &mut Vec<Function>) -> io::Result<()> {
        if self.file.as_ref().is_none_or(|file| file.metadata().is_ok_and(|status| status.nlink() == 0)) {
            self.file = self.find(lifetime).or(self.file.take());
        }
        let Some(file) = &self.file else { return Ok(()) };
        let status = file.metadata()?;
        if std::mem::replace(&mut self.stamp, stamp(&status)) == self.stamp {
            return Ok(());
        }
        let mut reader = BufReader::new(file);
        match self.format {
            Format::Map => {
                if checksum(file, self.consumed) != self.checksum {
                    self.consumed = 0;
                }
                reader.seek(SeekFrom::Start(self.consumed))?;
                map::read(reader, &mut self.consumed, lifetime.started.is_some(), found)?;
                self.checksum = checksum(file, self.consumed);
                Ok(())
            }
            Format::Dump { has_monotonic_clock } => {
                if status.len() < self.consumed {
                    self.consumed = 0;
                }
                dump::read(reader, status.len(), &mut self.consumed, has_monotonic_clock, found)
            }
        }
    }

    fn find(&mut self, lifetime: Lifetime) -> Option<File> {
        self.attempts.clear();
        self.places.iter().find_map(|(root, path)| {
            let file =
                root.as_ref().map_or_else(|| Root::default().open(path), |root| open(root, path, lifetime));
            let outcome =
                file.as_ref().map_or_else(describe, |_| "it does not cover these addresses".to_owned());
            self.attempts.push(Attempt {
                place: root.clone().unwrap_or_default().show(path).display().to_string(),
                outcome,
            });
            file.ok()
        })
    }
}

fn stamp(status: &Metadata) -> (u64, u64, i64, i64) {
    (status.ino(), status.len(), status.mtime(), status.mtime_nsec())
}

fn checksum(file: &File, end: u64) -> Option<u32> {
    let mut bytes = vec![0; end.min(COMPARED_BYTES) as usize];
    file.read_exact_at(&mut bytes, end.saturating_sub(COMPARED_BYTES)).ok()?;
    Some(crc32fast::hash(&bytes))
}

/// Anyone can put a file in `/tmp`, so it must be the process's own.
fn open(root: &Root, path: &Path, Lifetime { started, ended }: Lifetime) -> io::Result<File> {
    let file = root.open_refusing_links(path)?;
    let status = file.metadata()?;
    if root.owner.is_some_and(|owner| ![owner.uid, 0].contains(&status.uid())) {
        return Err(io::Error::other("it belongs to another user than the process"));
    }
    if started.is_some_and(|started| status.modified().is_ok_and(|modified| modified < started)) {
        return Err(io::Error::other("it is older than the process"));
    }
    if ended.is_some_and(|ended| status.created().is_ok_and(|created| created > ended)) {
        return Err(io::Error::other("it was made after the recording"));
    }
    Ok(file)
}
