//! The warnings and remarks that every view shows with a profile.

use stallscope_recording::{Interruption, InterruptionCause, Note, PassKind};

use crate::words::{counted, long, stretch};
use crate::{Profile, advice};

impl Profile<'_> {
    /// What is missing from the profile or doubtful in it, as sentences with their fixes.
    pub fn warnings(&self) -> Vec<String> {
        let gaps = advice::gaps(self).into_iter();
        let gaps = gaps.map(|gap| format!("{} {}", gap.title, gap.advice));
        let heap =
            self.selection.heap_event.map(|_| Vec::from_iter(self.recording.passes_of(PassKind::HEAP)));
        let gaps = heap.map_or_else(|| gaps.collect(), |passes| crate::heap::warnings(&passes));
        self.deaths().chain(gaps).chain(self.other_warnings()).collect()
    }

    /// Only the warnings about CPU time that has no samples.
    pub fn unsampled_warnings(&self) -> impl Iterator<Item = String> {
        self.coverage
            .unsampled
            .iter()
            .map(|gap| advice::unsampled(self, gap))
            .map(|gap| format!("{} {}", gap.title, gap.advice))
    }

    /// The warnings that arose while the recording was made or read.
    pub fn noted_warnings(&self) -> impl Iterator<Item = String> {
        self.deaths().chain(self.other_warnings())
    }

    fn deaths(&self) -> impl Iterator<Item = String> {
        self.recording
            .notes
            .iter()
            .filter_map(|note| if let Note::Death(text) = note { Some(text.clone()) } else { None })
    }

    fn other_warnings(&self) -> impl Iterator<Item = String> {
        let noted = self.recording.notes.iter().filter_map(|note| match note {
            Note::Warning(text) => Some(text.clone()),
            Note::PartialLines { module, cause } => {
                Some(format!("Some lines and inlined functions of {module} are missing: {cause}."))
            }
            Note::Remark(_) | Note::Death(_) => None,
        });
        self.interruptions().into_iter().chain(noted).chain(crate::languages::unjoined_python(self))
    }

    /// Only the warnings about the gaps in a history.
    pub fn interruptions(&self) -> Vec<String> {
        const LISTED: usize = 3;
        let (listed, more) =
            self.coverage.interruptions.split_at(LISTED.min(self.coverage.interruptions.len()));
        let sentence = |Interruption { time, cause }: &Interruption| match cause {
            InterruptionCause::ClockBack => {
                format!(
                    "The time {} happened twice, because {}. Both are counted.",
                    stretch(*time),
                    cause.clause()
                )
            }
            _ => format!(
                "Nothing was recorded for {}, {}, because {}.",
                long(time.length()),
                stretch(*time),
                cause.clause()
            ),
        };
        let rest = (!more.is_empty()).then(|| {
            format!("The history has {}; --json lists all.", counted(more.len() as u64, "more gap"))
        });
        listed.iter().map(sentence).chain(rest).collect()
    }

    /// The circumstances that the recorder noted, and what else a reader of the names should know.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let noted = self.recording.notes.iter().filter_map(|note| match note {
            Note::Remark(text) => Some(text.clone()),
            _ => None,
        });
        noted
            .chain(advice::folded_code(self))
            .chain(advice::missing_frames(self))
            .chain(advice::passed_over(self))
            .chain(crate::languages::remarks(self))
    }
}
