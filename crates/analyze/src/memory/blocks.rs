//! The heap blocks that contended data lies in, from a pass that sampled allocations at the same time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stallscope_recording::{PassKind, ProcessKey};
use stallscope_types::Timestamp;

use super::spread::Meeting;
use crate::allocations::{Block, Fate, for_each_step};
use crate::filter::Selection;
use crate::site::{Site, allocation_site, folded_stack};
use crate::{FunctionId, Profile};

const MAX_ORIGINS: usize = 4;

/// Where blocks were allocated.
#[derive(Clone, Debug)]
pub struct Origin<'a> {
    /// The place in the user's code.
    pub site: Site<'a>,
    /// The [folded](folded_stack) stack of one of them.
    pub stack: Vec<FunctionId>,
    /// Its bytes.
    pub size: u64,
}

/// What is known of the blocks that some meetings were in.
#[derive(Clone, Debug, Default)]
pub(super) struct Blocks<'a> {
    /// Commonest first.
    pub(super) origins: Vec<Origin<'a>>,
    /// Whether the two sides mostly lie in different blocks, if any block is known.
    pub(super) are_neighbours: Option<bool>,
}

/// The blocks of each list of `meetings`.
pub(super) fn blocks<'a>(profile: &Profile<'a>, meetings: &[Vec<Meeting>]) -> Vec<Blocks<'a>> {
    let (recording, everything) = (profile.recording, Selection::everything(profile.recording));
    let sides = |it: &Meeting| {
        [(it.tasks.0.process, it.addresses[0].0, it.time), (it.tasks.1.process, it.addresses[1].0, it.time)]
    };
    let mut wanted: BTreeMap<(ProcessKey, u64, Timestamp), Option<Block>> =
        meetings.iter().flatten().flat_map(sides).map(|side| (side, None)).collect();
    for pass in recording.passes_of(PassKind::HEAP).filter(|_| !meetings.is_empty()) {
        for_each_step(recording, pass, &everything, |step| {
            let (process, allocation) =
                (recording.threads[step.block.thread].key().process, step.block.allocation);
            let [start, end] = [0, allocation.size]
                .map(|offset| (process, allocation.address.0.saturating_add(offset), Timestamp(0)));
            let later =
                wanted.range_mut(start..end).filter(|((.., time), _)| (step.time..=pass.end).contains(time));
            for (_, known) in later {
                match step.fate {
                    Fate::Allocated => *known = Some(step.block),
                    Fate::Extended => {}
                    Fate::Freed | Fate::Abandoned => {
                        _ = known.take_if(|known| known.serial == step.block.serial)
                    }
                }
            }
        });
    }
    let of_list = |meetings: &Vec<Meeting>| {
        let found = Vec::from_iter(meetings.iter().map(|it| sides(it).map(|side| wanted[&side])));
        let mut by_site = FxHashMap::<Site<'a>, (usize, Block)>::default();
        for block in found.iter().flatten().flatten() {
            by_site.entry(allocation_site(profile, block.allocation.stack)).or_insert((0, *block)).0 += 1;
        }
        let mut by_site = Vec::from_iter(by_site);
        by_site.sort_by_key(|(site, (count, _))| (std::cmp::Reverse(*count), *site));
        let origin = |(site, (_, Block { allocation, .. })): (Site<'a>, (usize, Block))| Origin {
            site,
            stack: folded_stack(profile, allocation.stack),
            size: allocation.size,
        };
        let known = Vec::from_iter(found.iter().filter(|sides| sides.iter().any(Option::is_some)));
        let apart = known.iter().filter(|[a, b]| a.map(|it| it.serial) != b.map(|it| it.serial)).count();
        Blocks {
            origins: by_site.into_iter().take(MAX_ORIGINS).map(origin).collect(),
            are_neighbours: (!known.is_empty()).then_some(2 * apart > known.len()),
        }
    };
    meetings.iter().map(of_list).collect()
}
