//! Reading a stretch of a history as if it had been recorded in one go.
//!
//! The files may be of several runs of a server and of several boots. All times are therefore put on the clock of the day, in
//! nanoseconds since 1970, and the passes of one kind become the segments of one pass.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::file::{self, Outline};
use crate::assembler::{Assembler, Contents, MAX_SEGMENTS, find_segment};
use crate::chunk::Header;
use crate::excerpt::{Excerpt, Interruption, InterruptionCause};
use crate::kinds::Kind;
use crate::limits;
use crate::payload::{ClockOffset, Payload, Scope, TimeRange};
use crate::reader::{Opened, ReadError};
use crate::recording::Recording;
use crate::setup::{End, Note, Setup};
use crate::skip::Skipped;
use crate::store::Location;

/// Measurements this far outside a stretch are read too, since a wait is written some time after it began.
const MARGIN: Duration = Duration::from_secs(10);
/// Two runs whose clocks are further apart than this are not of one boot.
const SAME_BOOT: Duration = Duration::from_secs(1);

/// The files of a history, and the time that each covers.
pub struct Catalog {
    /// In the order of their numbers.
    files: Vec<Outline>,
    /// Those that cannot be read, with their numbers.
    damaged: Vec<(u64, PathBuf)>,
}

fn is_reboot(file: &Outline, next: &Outline) -> bool {
    let has_other_clock = Duration::from_nanos(file.offset.0.abs_diff(next.offset.0)) > SAME_BOOT;
    file.run != next.run && has_other_clock && next.time.from < file.time.to
}

/// Why nothing follows `file` directly. `next` has the next number.
fn cause_after(file: &Outline, next: Option<&Outline>) -> InterruptionCause {
    match next {
        Some(next) if next.number > file.number + 1 => InterruptionCause::Removed,
        Some(next) if is_reboot(file, next) => InterruptionCause::Rebooted,
        Some(next) if next.run == file.run && next.time.from > file.time.to => InterruptionCause::Unwritable,
        Some(next) if next.run == file.run => InterruptionCause::ClockForward,
        _ if file.is_closed => InterruptionCause::Stopped,
        _ => InterruptionCause::Killed,
    }
}

impl Catalog {
    /// Looks at the start and the end of each file in `folder`.
    pub fn open(folder: &Path) -> Result<Self, ReadError> {
        let (mut files, mut damaged) = (Vec::new(), Vec::new());
        for (number, path) in file::list(folder)? {
            match Outline::read(number, path.clone()) {
                Ok(outline) => files.push(outline),
                // The server has deleted it meanwhile.
                Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
                Err(ReadError::Empty | ReadError::NotARecording) => damaged.push((number, path)),
                Err(error) => return Err(error),
            }
        }
        Ok(Self { files, damaged })
    }

    /// From its earliest time of day to its latest, unless it is empty.
    pub fn extent(&self) -> Option<TimeRange> {
        self.files.iter().map(Outline::unix_time).reduce(TimeRange::union)
    }

    /// Where it has a gap or has two records, in order of time.
    pub fn interruptions(&self) -> Vec<Interruption> {
        let mut order = Vec::from_iter(0..self.files.len());
        order.sort_by_key(|index| self.files[*index].unix_time().from);
        let (mut found, mut latest) = (Vec::<Interruption>::new(), order.first().copied().unwrap_or(0));
        for index in order.into_iter().skip(1) {
            let (reached, time) = (self.files[latest].unix_time().to, self.files[index].unix_time());
            if time.from > reached {
                let cause = cause_after(&self.files[latest], self.files.get(latest + 1));
                found.push(Interruption { time: TimeRange { from: reached, to: time.from }, cause });
            } else if time.from < reached && self.files[index].offset != self.files[latest].offset {
                let (time, cause) =
                    (TimeRange { to: reached.min(time.to), ..time }, InterruptionCause::ClockBack);
                match found.last_mut().filter(|last| last.cause == cause && last.time.to >= time.from) {
                    Some(last) => last.time = last.time.union(time),
                    None => found.push(Interruption { time, cause }),
                }
            }
            latest = if time.to > reached { index } else { latest };
        }
        found
    }

    /// What it has between two times of day.
    pub fn read(&self, stretch: TimeRange) -> Result<Recording, ReadError> {
        let wanted = TimeRange { from: stretch.from.minus(MARGIN), to: stretch.to.plus(MARGIN) };
        let mut joiner = Joiner::default();
        let files = self.files.iter().filter(|file| file.unix_time().intersection(wanted).is_some());
        files.clone().try_for_each(|file| joiner.add(file, wanted))?;
        let Joiner { mut recording, assembler, .. } = joiner;
        limits::check_depth(&recording)?;
        let reboots = self.files.windows(2).filter(|pair| is_reboot(&pair[0], &pair[1]));
        recording.reuses.reboots = reboots.map(|pair| pair[1].unix_time().from).collect();
        assembler.finish(&mut recording);

        let within = |it: Interruption| {
            let time = it.time.intersection(stretch).filter(|time| time.from < time.to)?;
            Some(Interruption { time, ..it })
        };
        let excerpt = Excerpt {
            parts: files.clone().filter_map(|file| file.unix_time().intersection(stretch)).collect(),
            interruptions: self.interruptions().into_iter().filter_map(within).collect(),
        };
        for pass in &mut recording.all_passes {
            (pass.start, pass.end, pass.cut_short) = (stretch.from, stretch.to, false);
            (pass.setup.start, pass.setup.start_unix_ns) =
                (Some(pass.start), Some(pass.start.0.cast_signed()));
            pass.excerpt = Some(excerpt.clone());
        }
        for (_, path) in
            self.damaged.iter().filter(|it| files.clone().any(|file| file.number.abs_diff(it.0) == 1))
        {
            recording.add_note(Note::Warning(format!("{} is damaged, and was left out.", path.display())));
        }
        Ok(recording)
    }
}

/// Loads files into one recording.
#[derive(Default)]
struct Joiner {
    recording: Recording,
    assembler: Assembler,
    /// The id of the joined pass for that of each pass in the files.
    passes: BTreeMap<u64, u64>,
    /// The same for segments. A segment that spans files has another clock in each.
    segments: FxHashMap<(u64, ClockOffset), u64>,
}

impl Joiner {
    /// The joined pass of the kind of `setup`, which begins with that if it is the first.
    fn pass_for(&mut self, setup: &Setup) -> u64 {
        let known = self.recording.all_passes.iter().position(|pass| pass.setup.kind == setup.kind);
        let id = known.unwrap_or(self.recording.all_passes.len()) as u64 * MAX_SEGMENTS;
        let kind = Kind::numbered(Setup::KIND).filter(|_| known.is_none());
        kind.and_then(|kind| self.assembler.add(&mut self.recording, kind, id, Contents::Value(setup, None)));
        id
    }

    /// Adds the file of `outline`, without the measurements that lie outside the `wanted` time.
    fn add(&mut self, outline: &Outline, wanted: TimeRange) -> Result<(), ReadError> {
        let (name, offset) = (outline.path.display().to_string(), outline.offset);
        let file = match File::open(&outline.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => Opened::new(&name, file?)?,
        };
        for (id, setup) in file.setups()? {
            let joined = self.pass_for(&setup);
            self.passes.insert(id, joined);
        }
        let is_all_wanted = outline.unix_time().intersection(wanted) == Some(outline.unix_time());
        let Self { recording, assembler, passes, segments } = self;
        let owner_of = |header: Header, location: &Location| {
            let kind =
                Kind::numbered(header.kind).filter(|it| ![Setup::KIND, End::KIND].contains(&it.number))?;
            let pass = passes[&find_segment(passes, header.owner, |_| true)?.0];
            let time =
                (kind.scope == Scope::Interval && !is_all_wanted).then(|| location.read(kind.time_range));
            let is_outside = |it: TimeRange| offset.of(it.to) < wanted.from || offset.of(it.from) > wanted.to;
            if time.flatten().is_some_and(is_outside) {
                return None;
            }
            let next = pass + segments.len() as u64 % MAX_SEGMENTS;
            Some(if kind.scope == Scope::Pass {
                pass
            } else {
                *segments.entry((header.owner, offset)).or_insert(next)
            })
        };
        assembler.offset = offset;
        let damage = file.load(recording, assembler, &Skipped::default(), owner_of)?;
        damage.warning(&name, |_| outline.is_closed).into_iter().for_each(|note| recording.add_note(note));
        Ok(())
    }
}
