//! Contended cache lines, and the data that is hottest.
//!
//! The accesses are read twice. The `census` finds the lines that enough samples were spent on,
//! of which there can only be a few hundred. The second reading gathers those lines' accesses,
//! `contention` judges each line, and `answer` puts it in the terms of the source. Beside that, `spread` judges pairs of
//! members across all lines. `verdicts` joins the two.

mod answer;
mod blocks;
mod census;
mod contention;
mod evidence;
mod fix;
mod names;
mod spread;
#[cfg(test)]
mod tests;
mod turns;
mod verdicts;

use std::time::Duration;

use stallscope_recording::{Access, GapKind, MemorySource, Pass, Recording, Thread};
use stallscope_types::{Address, Direction, Timestamp, UnresolvedReason};

use crate::site::Site;
use crate::words::counted;
use crate::{Profile, SaturatingSum};
pub use blocks::Origin;
use census::Census;
use verdicts::{Judge, Verdicts};

/// Whether the threads that contend for a line need each other's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// They use different bytes.
    FalseSharing,
    /// They use the same.
    TrueSharing,
}

impl Verdict {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        if self == Self::FalseSharing { "false-sharing" } else { "true-sharing" }
    }
}

/// The mean of the latencies that the hardware gave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    cycles: u64,
    count: u64,
}

impl Latency {
    fn add(&mut self, cycles: u32) {
        self.merge(Self { cycles: cycles.into(), count: (cycles > 0).into() });
    }

    fn merge(&mut self, other: Self) {
        (self.cycles, self.count) = (self.cycles + other.cycles, self.count + other.count);
    }

    /// In cycles, if any was given.
    pub fn mean(self) -> Option<u64> {
        self.cycles.checked_div(self.count)
    }
}

/// What one thread does to some bytes of a line, at one place in the source.
#[derive(Clone, Debug)]
pub struct Use<'a> {
    /// The first byte, counted from the line's start.
    pub offset: u8,
    /// How many, within the line; zero if unknown.
    pub size: u8,
    /// What is done to them.
    pub direction: Direction,
    /// The thread.
    pub thread: &'a Thread,
    /// The instruction's address in its process.
    pub ip: Address,
    /// The first byte's address in that, and a moment at which it was used.
    seen_at: (Address, Timestamp),
    /// The user's code that it belongs to.
    pub site: Site<'a>,
    /// The variable and member, or behind a pointer the type and member.
    pub variable: Option<String>,
    /// The samples that showed it.
    pub samples: u64,
    /// How often a watchpoint caught it.
    pub watched: u64,
}

/// Objects that are all shared falsely in the same way.
#[derive(Clone, Debug)]
pub struct Objects {
    /// How many, by estimate.
    pub count: u64,
    /// The lines on which both threads were seen.
    pub lines_seen: u64,
    /// The type and member of each side of the conflict, such as `conn.rx`, where that is known.
    pub members: [Option<String>; 2],
}

impl Objects {
    /// The type that both members are of, if they are.
    pub fn type_name(&self) -> Option<&str> {
        let [one, other] = self.members.each_ref().map(|name| Some(name.as_deref()?.split_once('.')?.0));
        one.filter(|_| one == other)
    }

    /// `256 objects`, with `about` unless all were seen.
    pub fn in_words(&self) -> String {
        let step = 10u64.pow(self.count.max(1).ilog10().saturating_sub(1));
        match self.count == self.lines_seen {
            true => counted(self.count, "object"),
            false => format!("about {}", counted((self.count + step / 2) / step * step, "object")),
        }
    }
}

/// A contended line, which may stand for many.
#[derive(Clone, Debug)]
pub struct Line<'a> {
    /// Where it starts, in the first process that was seen on it.
    pub address: Address,
    /// The mapping that holds it.
    pub mapping: &'a str,
    /// The kind of sharing.
    pub verdict: Verdict,
    /// The objects that it is an example of, if the sharing is spread over many.
    pub objects: Option<Objects>,
    /// The samples spent on it, or on all of those.
    pub samples: u64,
    /// The loads that the hardware saw served from another core's cache.
    pub peer_loads: u64,
    /// Those among them that found the line modified.
    pub modified_loads: u64,
    /// How long its accesses took.
    pub latency: Latency,
    /// Who does what, in order of offset.
    pub uses: Vec<Use<'a>>,
    /// The pairs of `uses` that show the verdict best, worst first. The first of each writes.
    pub conflicts: Vec<(usize, usize)>,
    /// What to change.
    pub fix: String,
    /// Where its heap blocks were allocated, as far as those were sampled.
    pub origins: Vec<Origin<'a>>,
    /// Whether the sides of the conflict lie in different heap blocks, if that is known.
    pub is_between_blocks: Option<bool>,
}

impl<'a> Line<'a> {
    /// The two uses of its worst conflict, of which the first writes.
    pub fn worst(&self) -> Option<[&Use<'a>; 2]> {
        self.conflicts.first().map(|(a, b)| [&self.uses[*a], &self.uses[*b]])
    }

    /// What the data of those two is called: in every object, if there are many.
    pub fn names(&self) -> [Option<&str>; 2] {
        let general = self.objects.as_ref().map(|objects| objects.members.each_ref().map(Option::as_deref));
        general.or(self.worst().map(|uses| uses.map(|used| used.variable.as_deref()))).unwrap_or_default()
    }

    /// For each thread, in order of first offset, the strongest thing that it does to each byte. Threads
    /// of one name that do the same share a row, which then says how many they are.
    pub fn byte_map(&self, line_size: usize) -> Vec<(String, Vec<Option<Direction>>)> {
        let mut rows: Vec<(&Thread, Vec<Option<Direction>>)> = Vec::new();
        for used in &self.uses {
            let row =
                rows.iter().position(|(thread, _)| thread.key() == used.thread.key()).unwrap_or(rows.len());
            rows.resize(rows.len().max(row + 1), (used.thread, vec![None; line_size]));
            let bytes = rows[row].1.iter_mut().skip(used.offset.into()).take(used.size.max(1).into());
            bytes.for_each(|byte| *byte = (*byte).max(Some(used.direction)));
        }
        let mut groups: Vec<(&Thread, Vec<Option<Direction>>, usize)> = Vec::new();
        for (thread, bytes) in rows {
            match groups.iter_mut().find(|(first, same, _)| first.name == thread.name && *same == bytes) {
                Some((.., count)) => *count += 1,
                None => groups.push((thread, bytes, 1)),
            }
        }
        let label = |thread: &Thread, count: usize| {
            if count == 1 {
                format!("{} ({})", thread.name, thread.tid)
            } else {
                format!("{} ({count} threads)", thread.name)
            }
        };
        groups.into_iter().map(|(thread, bytes, count)| (label(thread, count), bytes)).collect()
    }
}

/// A static variable, or a mapping's other data.
#[derive(Clone, Debug, Default)]
pub struct HotData<'a> {
    /// The variable.
    pub variable: Option<&'a str>,
    /// The mapping.
    pub mapping: &'a str,
    /// The samples spent on it.
    pub samples: u64,
    /// Those among them that write.
    pub writes: u64,
    /// How long they took.
    pub latency: Latency,
}

/// The memory view.
#[derive(Clone, Debug)]
pub struct Memory<'a> {
    /// The passes that collected accesses.
    pub passes: Vec<&'a Pass>,
    /// How the last of them did.
    pub source: MemorySource,
    /// The bytes in a line.
    pub line_size: u64,
    /// How long they lasted.
    pub duration: Duration,
    /// Their samples.
    pub samples: u64,
    /// Those that gave no access, by their reason, commonest first.
    pub unresolved: Vec<(UnresolvedReason, u64)>,
    /// Those that had lost their address, and were given the one that breakpoints found before and after.
    pub placed: u64,
    /// Those that were recorded without their time.
    pub untimed: u64,
    /// The accesses that watchpoints caught.
    pub watched: u64,
    /// The contended lines, worst first.
    pub lines: Vec<Line<'a>>,
    /// The samples spent on lines that would be falsely shared, if their threads met.
    pub uncontended: u64,
    /// Those spent on objects that would be, of which it is not known whether they do.
    pub unwatched: u64,
    /// Why it means nothing that no line is falsely shared, as sentences, if it does.
    pub unjudged: Option<String>,
    /// The data, hottest first.
    pub data: Vec<HotData<'a>>,
}

impl Memory<'_> {
    /// The part of all samples that `samples` are, from 0 to 1.
    pub fn share(&self, samples: u64) -> f64 {
        (samples as f64 / self.samples.max(1) as f64).min(1.0)
    }

    /// The samples that were spent on a known access.
    pub fn resolved(&self) -> u64 {
        self.samples - self.unresolved.iter().map(|(_, samples)| samples).sum::<u64>()
    }

    /// How much of one kind is missing.
    pub fn gaps(&self, kind: GapKind) -> u64 {
        let gaps = self.passes.iter().flat_map(|pass| &pass.gaps).filter(|gap| gap.kind == kind);
        gaps.fold(0, |sum, gap| sum.saturating_add(gap.count))
    }

    /// Whether any line is falsely shared.
    pub fn has_false_sharing(&self) -> bool {
        self.lines.iter().any(|line| line.verdict == Verdict::FalseSharing)
    }

    /// Reasons to doubt that every contended line was found.
    pub fn warnings(&self) -> Vec<String> {
        let (truncated, collided) = (self.gaps(GapKind::TraceTruncated), self.gaps(GapKind::TraceCollided));
        let warnings = [
            (
                self.passes.iter().any(|pass| pass.cut_short),
                "A memory pass was cut short. What it had written is used.".to_owned(),
            ),
            (
                self.uncontended > 0 && !self.has_false_sharing(),
                format!(
                    "{:.1}% of the samples are on lines in which threads use different bytes, but seldom at once on different CPUs. If they only lacked CPUs, record again when each has one.",
                    100.0 * self.share(self.uncontended)
                ),
            ),
            (
                self.untimed > 0,
                format!(
                    "{} accesses have no time, so contention among them cannot be seen. Record with timestamps: `perf record -T`, and for SPE `ts_enable=1`.",
                    self.untimed
                ),
            ),
            (
                truncated > 0,
                format!(
                    "The trace buffer filled up {truncated} times, and the accesses until it was emptied are missing."
                ),
            ),
            (
                collided > 0,
                format!(
                    "The hardware reported {collided} times that samples collided, so some accesses right after slow ones are missing."
                ),
            ),
        ];
        let warnings = warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text));
        self.unjudged.clone().into_iter().chain(warnings).collect()
    }
}

/// A line of one process, or of memory that processes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LineKey {
    /// A file's device and inode, or else all ones and a pid.
    space: (u64, u64),
    number: u64,
}

impl LineKey {
    fn of(recording: &Recording, access: &Access, line_size: u64) -> Self {
        let region = &recording.regions[access.region];
        let (space, position) = match region.shared {
            Some(shared) => (
                (shared.device, shared.inode),
                access.address.0.wrapping_sub(region.start.0).wrapping_add(shared.offset),
            ),
            None => {
                let process = recording.threads[access.thread].key().process;
                ((u64::MAX, u64::from(process.generation) << 32 | u64::from(process.pid.0)), access.address.0)
            }
        };
        Self { space, number: position >> line_size.trailing_zeros() }
    }

    /// The part of `access` in its first line, and that in the next if it straddles the two.
    fn parts(recording: &Recording, access: &Access, line_size: u64) -> impl Iterator<Item = (Self, Access)> {
        let (line, size) = (Self::of(recording, access, line_size), u64::from(access.size));
        let room = line_size - (access.address.0 & (line_size - 1));
        let next = (size > room).then(|| {
            let (address, size) =
                (Address(access.address.0.wrapping_add(room)), (size - room).min(line_size) as u16);
            (Self { number: line.number.wrapping_add(1), ..line }, Access { address, size, ..*access })
        });
        std::iter::once((line, Access { size: size.min(room) as u16, ..*access })).chain(next)
    }
}

/// Whether any pass collected accesses to memory.
pub fn has_data(profile: &Profile<'_>) -> bool {
    profile.recording.all_passes.iter().any(|pass| pass.memory.is_some())
}

/// The view, or why the recording cannot give it.
pub fn memory<'a>(profile: &Profile<'a>) -> Result<Memory<'a>, &'static str> {
    let recording = profile.recording;
    let passes: Vec<&Pass> = recording.all_passes.iter().filter(|pass| pass.memory.is_some()).collect();
    let setups = || passes.iter().filter_map(|pass| pass.memory);
    let Some((last, line_size)) = setups().next_back().zip(setups().map(|setup| setup.line_bytes()).max())
    else {
        return Err(
            "The recording has no accesses to memory. Add them with `stallscope record -p PID -m -i FILE`, or read a file from `perf mem record` or `perf c2c record`.",
        );
    };
    let period = setups().try_fold(0, |longest, setup| Some(setup.period?.max(longest)));
    let census = Census::take(profile, &passes, line_size);
    let Verdicts { lines, uncontended, unwatched } =
        Judge { profile, passes: &passes, census: &census, line_size, period }.verdicts();
    let memory = Memory {
        unjudged: None,
        source: last.source,
        line_size,
        duration: passes.iter().map(|pass| profile.selection.duration_in(pass)).saturating_sum(),
        passes,
        samples: census.samples(),
        unresolved: census.unresolved(),
        placed: census.placed,
        untimed: census.untimed,
        watched: census.watched,
        lines,
        uncontended,
        unwatched,
        data: census.data(recording),
    };
    let unjudged = (!memory.has_false_sharing()).then(|| evidence::lack(profile, &memory, period)).flatten();
    Ok(Memory { unjudged, ..memory })
}
