//! Writing a history, and keeping it within its bounds.
//!
//! A file must have all the tables of its segment. So after a failed write everything is left out until the next segment,
//! which is asked for at intervals. The passes never hear of the failure, and sample on.
//!
//! Chunks wait in memory until the samples of their time have come, and are written with those. So a file that ends early
//! has no stretch that looks idle for want of its samples, and only the thread that writes samples ever waits for the disk.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stallscope_types::Timestamp;

use super::catalog::Catalog;
use super::file::{self, Outline};
use crate::chunk::{Header, file_header};
use crate::kinds::Kind;
use crate::payload::{ClockOffset, Payload, Scope, decode, encode};
use crate::reader::ReadError;
use crate::recording::Recording;
use crate::setup::{End, Note, Setup};
use crate::sink::{Demand, Sink};

/// Each file states its names anew, which should weigh little. But a reader loads whole files.
pub const LONGEST_FILE: Duration = Duration::from_secs(15 * 60);
const SHORTEST_FILE: Duration = Duration::from_secs(2);
/// Files are deleted whole, so none takes more than about one part in so many of a bound.
const FILES_IN_BOUND: u32 = 8;
/// After a failed write, the next try comes so much later.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A smaller change of the offset between the clocks is no step.
const SMALLEST_STEP: Duration = Duration::from_millis(200);

/// Gives the time on the clock of the samples, and the offset from that to the time of day.
pub type Clock = Box<dyn Fn() -> (Timestamp, ClockOffset) + Send + Sync>;

/// How much a history keeps.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// This much recorded time. Gaps do not count, so that no step of the clock can make files seem old.
    pub time: Duration,
    /// At most so many bytes.
    pub bytes: u64,
}

/// Why a folder cannot hold a history.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It has a server already.
    #[error("another stallscope server is writing its history to {}; stop that, or choose another folder", .0.display())]
    InUse(PathBuf),
    /// It cannot be made, read or written.
    #[error("cannot keep a history in {}: {}; choose another folder with --history", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// How a history is going.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The size of its files.
    pub bytes: u64,
    /// How often a write has failed.
    pub failures: u64,
    /// Why nothing is being written, if that is so.
    pub failure: Option<String>,
}

/// A file that this history may delete.
struct Owned {
    path: PathBuf,
    bytes: u64,
    length: Duration,
}

#[derive(Default)]
enum Output {
    /// The segment has no measurement yet, and so no file.
    #[default]
    Pending,
    Open(File, Owned),
    /// A write failed at this time.
    Failed(Timestamp),
}

#[derive(Default)]
struct State {
    lock: Option<File>,
    output: Output,
    /// When the segment began, unless it is the first, which began with its pass.
    start: Option<Timestamp>,
    offset: ClockOffset,
    /// Each pass by its id, and the other chunks that every file begins with.
    setups: Vec<(u64, Setup)>,
    standing: Vec<Vec<u8>>,
    /// Chunks about a whole pass that have come while no file was open, and that only the next one is to have.
    held: Vec<Vec<u8>>,
    /// Oldest first.
    closed: VecDeque<Owned>,
    next_number: u64,
    has_demanded: bool,
    status: Status,
}

/// A sink that writes into a folder, of which it holds the lock.
pub struct History {
    folder: PathBuf,
    retention: Retention,
    clock: Clock,
    unwritten: Mutex<Vec<Vec<u8>>>,
    state: Mutex<State>,
    /// Outside the lock, so that asking for it never waits for a disk.
    wants_segment: AtomicBool,
}

impl History {
    /// Makes `folder` if it is missing, and takes over the files that earlier servers of this user have left there.
    pub fn open(folder: &Path, retention: Retention, clock: Clock) -> Result<Self, OpenError> {
        let failed = |error| OpenError::Io(folder.to_owned(), error);
        let lock = claim(folder).map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(folder.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        // A full disk is no obstacle, since it may have room again later.
        if let Err(error) = tempfile::tempfile_in(folder)
            && !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
        {
            return Err(failed(error));
        }

        let files = file::list(folder).map_err(failed)?;
        let next_number = files.last().map_or(1, |(number, _)| number + 1);
        let user = rustix::process::geteuid().as_raw();
        let outlines = files.into_iter().filter_map(|(number, path)| Outline::read(number, path).ok());
        let closed = outlines
            .filter(|outline| outline.user == user && outline.has_own_name())
            .map(|outline| Owned { length: outline.time.length(), path: outline.path, bytes: outline.bytes })
            .collect();
        let state = Mutex::new(State {
            lock: Some(lock),
            offset: clock().1,
            closed,
            next_number,
            ..State::default()
        });
        let (folder, unwritten, wants_segment) =
            (folder.to_owned(), Mutex::default(), AtomicBool::new(false));
        Ok(Self { folder, retention, clock, unwritten, state, wants_segment })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How it is going, unless it is busy with the disk.
    pub fn status(&self) -> Option<Status> {
        let state = self.state.try_lock().ok()?;
        Some(Status { bytes: state.files().map(|file| file.bytes).sum(), ..state.status.clone() })
    }

    /// Writes the chunks that wait.
    fn flush(&self) -> MutexGuard<'_, State> {
        let (mut state, (now, offset)) = (self.state(), (self.clock)());
        let chunks = std::mem::take(&mut *self.unwritten.lock().unwrap_or_else(PoisonError::into_inner));
        for chunk in chunks {
            state.prune(self.retention, chunk.len() as u64);
            if let Err(error) = state.add(&self.folder, &chunk, now) {
                state.fail(&error, now);
            }
        }
        if self.is_segment_due(&state, (now, offset)) && !std::mem::replace(&mut state.has_demanded, true) {
            self.wants_segment.store(true, Relaxed);
        }
        state
    }

    /// Whether the current file is to end, or after a failure, the next is to be tried.
    fn is_segment_due(&self, state: &State, (now, offset): (Timestamp, ClockOffset)) -> bool {
        let Retention { time, bytes } = self.retention;
        match &state.output {
            Output::Pending => false,
            Output::Failed(time) => now.since(*time) >= RETRY_PAUSE,
            Output::Open(open, _) if is_deleted(open) => true,
            Output::Open(_, file) => {
                let is_full = file.length >= LONGEST_FILE.min(time / FILES_IN_BOUND)
                    || file.bytes >= bytes / u64::from(FILES_IN_BOUND);
                is_full && file.length >= SHORTEST_FILE || is_step(state.offset, offset)
            }
        }
    }
}

/// Makes `folder` if it is missing, and locks it.
fn claim(folder: &Path) -> Result<File, TryLockError> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let lock = made.and_then(|()| File::open(folder)).map_err(TryLockError::Error)?;
    lock.try_lock().map(|()| lock)
}

fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|status| status.nlink() == 0)
}

fn is_step(before: ClockOffset, after: ClockOffset) -> bool {
    Duration::from_nanos(before.0.abs_diff(after.0)) >= SMALLEST_STEP
}

impl State {
    fn files(&self) -> impl Iterator<Item = &Owned> {
        self.closed.iter().chain(if let Output::Open(_, file) = &self.output { Some(file) } else { None })
    }

    fn start(&self) -> Timestamp {
        self.start.or_else(|| self.setups.first()?.1.start).unwrap_or_default()
    }

    /// The chunk that begins a pass in the current file.
    fn begin(&self, (id, setup): &(u64, Setup)) -> io::Result<Vec<u8>> {
        let start = self.start();
        let start_unix_ns = Some(self.offset.of(start).0.cast_signed());
        encode(*id, &Setup { start: Some(start), start_unix_ns, ..setup.clone() })
    }

    fn create(&mut self, folder: &Path) -> io::Result<()> {
        if self.lock.as_ref().is_some_and(is_deleted) {
            self.lock = Some(claim(folder)?);
        }
        self.closed.retain(|file| file.path.exists());
        self.start = Some(self.start());
        let begins = self.setups.iter().map(|pass| self.begin(pass)).collect::<io::Result<Vec<_>>>()?;
        let head = [file_header(), begins.concat(), self.standing.concat(), self.held.concat()].concat();
        let path = folder.join(file::name(self.next_number, self.offset.of(self.start())));
        let mut file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(&head).inspect_err(|_| _ = fs::remove_file(&path))?;
        self.output = Output::Open(file, Owned { path, bytes: head.len() as u64, length: Duration::ZERO });
        (self.next_number, self.status.failure) = (self.next_number + 1, None);
        self.held.clear();
        Ok(())
    }

    fn write(&mut self, chunk: &[u8], now: Timestamp) -> io::Result<()> {
        let length = now.since(self.start());
        let Output::Open(file, owned) = &mut self.output else { return Ok(()) };
        (owned.bytes, owned.length) = (owned.bytes + chunk.len() as u64, length);
        file.write_all(chunk)
    }

    fn add(&mut self, folder: &Path, chunk: &[u8], now: Timestamp) -> io::Result<()> {
        let header = Header::parse(chunk).ok_or(io::ErrorKind::InvalidData)?;
        if header.kind == Setup::KIND {
            let pass = (header.owner, decode::<Setup>(chunk).ok_or(io::ErrorKind::InvalidData)?);
            if let Some(known) = self.setups.iter_mut().find(|(id, _)| *id == header.owner) {
                *known = pass;
                return Ok(());
            }
            let begin = self.begin(&pass)?;
            self.setups.push(pass);
            return self.write(&begin, now);
        }
        let is_pending = matches!(self.output, Output::Pending);
        if header.kind != End::KIND && Kind::numbered(header.kind).is_some_and(|it| it.scope == Scope::Pass) {
            // A warning is about its own time.
            let is_lasting = header.kind != Note::KIND || matches!(decode(chunk), Some(Note::Remark(_)));
            if is_lasting && !self.standing.iter().any(|known| known == chunk) {
                self.standing.push(chunk.to_vec());
            } else if !is_lasting && is_pending {
                self.held.push(chunk.to_vec());
            }
        } else if is_pending {
            self.create(folder)?;
        }
        self.write(chunk, now)
    }

    fn sync(&self) -> io::Result<()> {
        if let Output::Open(file, _) = &self.output { file.sync_data() } else { Ok(()) }
    }

    fn replace_output(&mut self, next: Output) {
        if let Output::Open(file, owned) = std::mem::replace(&mut self.output, next) {
            let bytes = file.metadata().map_or(owned.bytes, |status| status.len());
            self.closed.push_back(Owned { bytes, ..owned });
        }
        self.has_demanded = false;
    }

    fn fail(&mut self, error: &io::Error, now: Timestamp) {
        (self.status.failures, self.status.failure) = (self.status.failures + 1, Some(error.to_string()));
        self.replace_output(Output::Failed(now));
    }

    /// Deletes the oldest files, until so many `more` bytes fit and no more time is kept than is wanted.
    fn prune(&mut self, retention: Retention, more: u64) {
        while let Some(oldest) = self.closed.front()
            && (self.files().map(|file| file.bytes).sum::<u64>() + more > retention.bytes
                || self.files().skip(1).map(|file| file.length).sum::<Duration>() >= retention.time)
        {
            // Somebody may have removed it already.
            let _ = fs::remove_file(&oldest.path);
            self.closed.pop_front();
        }
    }
}

impl Sink for History {
    fn append(&self, chunk: &[u8]) -> io::Result<()> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner).push(chunk.to_vec());
        if Header::parse(chunk).is_some_and(|header| header.kind == End::KIND) {
            drop(self.flush());
        }
        Ok(())
    }

    fn settle(&self, _until: Timestamp) {
        drop(self.flush());
    }

    fn sync(&self) -> io::Result<()> {
        self.flush().sync()
    }

    fn read(&self) -> Result<Recording, ReadError> {
        let catalog = Catalog::open(&self.folder)?;
        catalog.read(catalog.extent().ok_or(ReadError::Empty)?)
    }

    fn take_demand(&self) -> Option<Demand> {
        self.wants_segment.swap(false, Relaxed).then_some(Demand::NewSegment)
    }

    fn end_segment(&self) {
        let (mut state, (now, offset)) = (self.flush(), (self.clock)());
        self.wants_segment.store(false, Relaxed);
        let ends: io::Result<Vec<_>> = state.setups.iter().map(|(id, _)| encode(*id, &End(now))).collect();
        if let Err(error) = ends.and_then(|ends| state.write(&ends.concat(), now)).and_then(|()| state.sync())
        {
            state.fail(&error, now);
        }
        state.replace_output(Output::Pending);
        state.start = Some(now);
        if is_step(state.offset, offset) {
            state.offset = offset;
        }
    }
}
