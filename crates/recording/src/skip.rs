//! Choosing the segments that a filter by time leaves out. Of those, only the summaries are read.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::assembler::find_segment;
use crate::chunk::Header;
use crate::kinds::Kind;
use crate::limits::Budget;
use crate::pass::Pass;
use crate::payload::{Payload, Scope, TimeRange, decode};
use crate::scan::{Found, Scanner};
use crate::setup::{PassKind, SegmentSummary, Setup};
use crate::store::Location;

#[derive(Default)]
pub(crate) struct Skipped {
    /// By the id of each segment: that of its pass, and its summary.
    segments: BTreeMap<u64, (u64, SegmentSummary)>,
    /// The time of the other segments, by the id of their pass.
    rest: BTreeMap<u64, TimeRange>,
}

impl Skipped {
    /// The segments with nothing in the `chosen` time after the start of their pass. `locate` says where a chunk is.
    pub(crate) fn choose(
        mut scanner: Scanner<'_>,
        mut budget: Budget,
        chosen: &Range<Duration>,
        locate: impl Fn(u64, Header) -> Location,
    ) -> io::Result<Self> {
        let (mut setups, mut summaries) = (BTreeMap::<u64, Setup>::new(), BTreeMap::new());
        let is_wanted = |header: Header| [Setup::KIND, SegmentSummary::KIND].contains(&header.kind);
        while let Some((offset, found)) = scanner.next(is_wanted)?
            && budget.spend(&found).is_ok()
        {
            match found {
                Found::Chunk(header, _) if header.kind == Setup::KIND => {
                    setups.extend(locate(offset, header).read(decode).map(|setup| (header.owner, setup)))
                }
                Found::Chunk(header, _) if header.kind == SegmentSummary::KIND => summaries.extend(
                    locate(offset, header).read(decode::<SegmentSummary>).map(|it| (header.owner, it)),
                ),
                _ => {}
            }
        }
        let mut skipped = Self::default();
        for (owner, summary) in summaries {
            let found = find_segment(&setups, owner, |setup| setup.kind != PassKind::default());
            let Some(((pass, _), range)) = found.zip(summary.time_range) else { continue };
            let Some(start) = setups[&pass].start else { continue };
            if range.to.since(start) < chosen.start || range.from.since(start) >= chosen.end {
                skipped.segments.insert(owner, (pass, summary));
            } else {
                skipped.rest.entry(pass).and_modify(|rest| *rest = rest.union(range)).or_insert(range);
            }
        }
        Ok(skipped)
    }

    pub(crate) fn has(&self, header: Header) -> bool {
        self.segments.contains_key(&header.owner)
            && Kind::numbered(header.kind).is_some_and(|kind| kind.scope != Scope::Pass)
    }

    /// Tells the pass with this `id` what was left out of it.
    pub(crate) fn add_totals(&self, id: u64, pass: &mut Pass) {
        let summaries =
            self.segments.range(id..).map(|(_, skipped)| skipped).take_while(|(pass, _)| *pass == id);
        for (_, summary) in summaries {
            pass.gaps.extend(&summary.losses);
            pass.end = summary.time_range.map_or(pass.end, |range| range.to.max(pass.end));
            pass.part_read =
                Some(self.rest.get(&id).copied().unwrap_or(TimeRange { from: pass.start, to: pass.end }));
        }
    }
}
