//! Opening `.rawdata` files.
//!
//! A file is scanned once for its chunks, and then its tables and names are loaded. Its measurements stay in it.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::assembler::{Assembler, Contents};
use crate::chunk::{FORMAT_VERSION, Header, MAGIC};
use crate::kinds::Kind;
use crate::limits::{self, Budget, Excess};
use crate::payload::{Payload, decode};
use crate::recording::Recording;
use crate::scan::{Found, Scanner};
use crate::setup::{Note, Setup};
use crate::skip::Skipped;
use crate::store::{Location, ReadAt, Store};

/// The choice of time that leaves nothing out.
pub const ALL_TIME: Range<Duration> = Duration::ZERO..Duration::MAX;
pub(crate) const FILE_HEADER_BYTES: usize = MAGIC.len() + 4;

/// Why nothing can be read from a file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It is not a `.rawdata` file.
    #[error("it is not a stallscope recording")]
    NotARecording,
    /// A later version of stallscope wrote it.
    #[error(
        "a newer stallscope wrote it, in format {0}, and this one reads up to format {FORMAT_VERSION}; \
         upgrade stallscope"
    )]
    Newer(u32),
    /// A later version of stallscope added to it.
    #[error(
        "a newer stallscope wrote to it, with version {version} of the chunks of kind {kind}, which this one cannot \
         read; upgrade stallscope"
    )]
    NewerChunk {
        /// The kind.
        kind: u16,
        /// Its version in the file.
        version: u16,
    },
    /// It has a header and nothing else that can be read.
    #[error(
        "it holds no readable data, as happens when the disk is full from the start or the recorder is killed at once; record again"
    )]
    Empty,
    /// Reading it would take time or memory out of all proportion.
    #[error("{0}, which no recording does; copy it again from where it was made")]
    PastLimit(#[from] Excess),
    /// The disk failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Recording {
    /// Adds the passes in `file`, saving what it can from a damaged one. Notes call the file `name`. Segments with
    /// nothing in the `chosen` time after the start of their pass are left unread.
    pub fn read(&mut self, name: &str, file: impl ReadAt, chosen: &Range<Duration>) -> Result<(), ReadError> {
        let file = Opened::new(name, file)?;
        let skipped = match *chosen == ALL_TIME {
            true => Skipped::default(),
            false => {
                Skipped::choose(file.scanner(), Budget::new(file.size), chosen, |at, it| file.locate(at, it))?
            }
        };
        let mut assembler = Assembler { is_format_1: file.version == 1, ..Assembler::default() };
        let damage = file.load(self, &mut assembler, &skipped, |header, _| Some(header.owner))?;
        limits::check_depth(self)?;
        if assembler.passes.is_empty() {
            return Err(ReadError::Empty);
        }
        assembler.finish(self);
        assembler
            .passes
            .iter()
            .for_each(|(id, state)| skipped.add_totals(*id, &mut self.all_passes[state.index]));
        let has_ended = |pass| assembler.passes.get(&pass).is_some_and(|state| state.ended.is_some());
        damage.warning(name, has_ended).into_iter().for_each(|note| self.add_note(note));
        Ok(())
    }
}

/// A file whose header has been checked.
pub(crate) struct Opened {
    store: Arc<Store>,
    size: u64,
    version: u32,
}

impl Opened {
    pub(crate) fn new(name: &str, file: impl ReadAt) -> Result<Self, ReadError> {
        let (size, version) = (file.size()?, format_version(&file)?);
        Ok(Self { store: Store::new(name, Arc::new(file)), size, version })
    }

    fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&*self.store.bytes, self.size, FILE_HEADER_BYTES as u64)
    }

    fn locate(&self, offset: u64, header: Header) -> Location {
        Location::Stored { store: Arc::clone(&self.store), offset, size: header.chunk_bytes() }
    }

    /// Each pass's id and what it is, in the order of the file.
    pub(crate) fn setups(&self) -> io::Result<Vec<(u64, Setup)>> {
        let (mut scanner, mut budget, mut setups) = (self.scanner(), Budget::new(self.size), Vec::new());
        while let Some((offset, found)) = scanner.next(|header| header.kind == Setup::KIND)?
            && budget.spend(&found).is_ok()
        {
            if let Found::Chunk(header @ Header { kind: Setup::KIND, owner, .. }, _) = found {
                setups.extend(self.locate(offset, header).read(decode).map(|setup| (owner, setup)));
            }
        }
        Ok(setups)
    }

    /// Adds its chunks to `recording`. `owner_of` gives each its segment, or leaves it out.
    pub(crate) fn load(
        &self,
        recording: &mut Recording,
        assembler: &mut Assembler,
        skipped: &Skipped,
        mut owner_of: impl FnMut(Header, &Location) -> Option<u64>,
    ) -> Result<Damage, ReadError> {
        let mut damage = Damage::default();
        for (offset, header) in find_chunks(self.scanner(), Budget::new(self.size), skipped)? {
            let Some(header) = header else {
                damage.add_torn(offset);
                continue;
            };
            let Some(kind) = Kind::numbered(header.kind) else { continue };
            if header.version > kind.version {
                return Err(ReadError::NewerChunk { kind: header.kind, version: header.version });
            }
            let location = self.locate(offset, header);
            let Some(owner) = owner_of(header, &location) else { continue };
            damage.go_on_with(assembler.find(recording, owner).map(|(pass, _)| pass), owner);
            if assembler.add(recording, kind, owner, Contents::Chunk(location)).is_none() {
                damage.places.push((offset, None));
            }
            limits::check_counts(recording, assembler.passes.len())?;
        }
        recording.stores.push(Arc::clone(&self.store));
        Ok(damage)
    }
}

pub(crate) fn format_version(file: &impl ReadAt) -> Result<u32, ReadError> {
    let mut header = [0; FILE_HEADER_BYTES];
    file.fill(&mut header[..file.size()?.min(FILE_HEADER_BYTES as u64) as usize], 0)?;
    let is_whole = file.size()? >= FILE_HEADER_BYTES as u64;
    let version = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).filter(|_| is_whole);
    match u32::from_le_bytes(*version.ok_or(ReadError::NotARecording)?) {
        version @ ..=FORMAT_VERSION => Ok(version),
        version => Err(ReadError::Newer(version)),
    }
}

/// The offset of each chunk with its header, and of each damaged place without one.
fn find_chunks(
    mut scanner: Scanner<'_>,
    mut budget: Budget,
    skipped: &Skipped,
) -> Result<Vec<(u64, Option<Header>)>, ReadError> {
    let mut chunks = Vec::new();
    while let Some((offset, found)) = scanner.next(|header| !skipped.has(header))? {
        budget.spend(&found)?;
        match found {
            Found::Chunk(header, _) if !skipped.has(header) => chunks.push((offset, Some(header))),
            Found::Damage => chunks.push((offset, None)),
            Found::Chunk(..) | Found::Skipped => {}
        }
    }
    Ok(chunks)
}

/// The damaged places of a file. A torn last chunk is how a pass that was cut short usually ends, and needs no
/// warning beside that for the pass.
#[derive(Default)]
pub(crate) struct Damage {
    /// Each offset, and the pass that may simply have been cut off there.
    places: Vec<(u64, Option<u64>)>,
    /// The first of the places since the last whole chunk.
    torn: Option<usize>,
    /// The pass of that chunk.
    latest: Option<u64>,
}

impl Damage {
    fn add_torn(&mut self, offset: u64) {
        self.torn.get_or_insert(self.places.len());
        self.places.push((offset, self.latest));
    }

    /// Takes note of a whole chunk of the `known` pass, or of a new one with the id `owner`.
    fn go_on_with(&mut self, known: Option<u64>, owner: u64) {
        if let Some(first) = self.torn.take().filter(|_| known.is_some()) {
            self.places[first..].iter_mut().for_each(|(_, pass)| *pass = None);
        }
        self.latest = known.or(Some(owner));
    }

    pub(crate) fn warning(mut self, name: &str, has_ended: impl Fn(u64) -> bool) -> Option<Note> {
        self.places.retain(|(_, pass)| pass.is_none_or(&has_ended));
        let ((offset, _), others) = self.places.split_first()?;
        let more =
            if others.is_empty() { String::new() } else { format!(" and in {} more places", others.len()) };
        Some(Note::Warning(format!(
            "{name} is damaged at byte {offset}{more}. What was there is left out; if this is a copy, copy it again."
        )))
    }
}
