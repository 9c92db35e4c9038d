//! A contended line in the terms of the source: who, and which variable.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_recording::{FrameId, Recording, ThreadKey};
use stallscope_types::Address;

use super::contention::{AccessKey, LineTraffic, Tally, bytes};
use super::names::pointee;
use super::spread::Meeting;
use super::{Line, LineKey, Use, Verdict};
use crate::Profile;
use crate::site::nearest_site;

const MAX_CONFLICTS: usize = 4;
/// A thread's commonest uses are enough to pick a conflict from.
const CANDIDATES: usize = 32;

/// It has yet to be given its fix.
pub(super) fn line<'a>(
    profile: &Profile<'a>,
    traffic: &LineTraffic,
    verdict: Verdict,
    pairs: &[(ThreadKey, ThreadKey)],
    line_size: u64,
) -> Option<Line<'a>> {
    let recording = profile.recording;
    let mut accesses: Vec<(&AccessKey, &Tally)> =
        traffic.users.values().flat_map(|user| &user.accesses).collect();
    accesses.sort_by_key(|(key, tally)| (std::cmp::Reverse(tally.samples), **key));
    let symbols: BTreeSet<&str> =
        accesses.iter().filter_map(|(_, tally)| recording.regions[tally.place.0].symbol.as_deref()).collect();
    let has_namesakes =
        symbols.iter().map(|symbol| symbol.rsplit("::").next()).collect::<BTreeSet<_>>().len()
            < symbols.len();
    let mut merged: BTreeMap<_, Use<'a>> = BTreeMap::new();
    for &(key, tally) in &accesses {
        let AccessKey { offset, size, direction, .. } = *key;
        let (thread, (site, own_frame)) = (&recording.threads[key.thread], nearest_site(profile, key.stack));
        let first = Use {
            offset,
            size,
            direction,
            thread,
            ip: tally.ip,
            seen_at: (tally.place.1, tally.time),
            site,
            variable: None,
            samples: 0,
            watched: 0,
        };
        let used = merged.entry((offset, thread.key(), size, direction, site)).or_insert(first);
        (used.samples, used.watched) = (used.samples + tally.samples, used.watched + tally.watched);
        used.variable =
            used.variable.take().or_else(|| variable(recording, key, tally, own_frame, has_namesakes));
    }
    let mut uses: Vec<Use<'a>> = merged.into_values().collect();
    // The same bytes are the same member, also where an instruction's pointer says less.
    for same in uses.chunk_by_mut(|a, b| a.offset == b.offset) {
        let depth = |name: &Option<String>| name.as_ref().map(|name| name.matches(['.', '[']).count());
        let known = same.iter().map(|used| &used.variable).max_by_key(|name| depth(name)).cloned().flatten();
        same.iter_mut()
            .filter(|used| depth(&used.variable) < depth(&known))
            .for_each(|used| used.variable.clone_from(&known));
    }
    let mut conflicts: Vec<(usize, usize)> = Vec::new();
    let places =
        |(a, b): (usize, usize)| bytes(uses[a].offset, uses[a].size) | bytes(uses[b].offset, uses[b].size);
    for conflict in pairs.iter().take(CANDIDATES).filter_map(|pair| conflict(&uses, *pair, verdict)) {
        if conflicts.len() < MAX_CONFLICTS && conflicts.iter().all(|known| places(*known) != places(conflict))
        {
            conflicts.push(conflict);
        }
    }
    let (region, address) = accesses.first().filter(|_| !conflicts.is_empty())?.1.place;
    Some(Line {
        address: Address(address.0 & !(line_size - 1)),
        mapping: &recording.regions[region].mapping,
        verdict,
        samples: traffic.samples,
        peer_loads: traffic.peer_loads,
        modified_loads: traffic.modified_loads,
        latency: traffic.latency,
        fix: String::new(),
        objects: None,
        origins: Vec::new(),
        is_between_blocks: None,
        uses,
        conflicts,
    })
}

/// The worst conflict of a `line`.
pub(super) fn meeting(line: &Line<'_>, key: LineKey) -> Option<Meeting> {
    let [a, b] = line.worst()?;
    let (tasks, addresses) = ((a.thread.key(), b.thread.key()), [a.seen_at.0, b.seen_at.0]);
    Some(Meeting { line: key, tasks, addresses, time: a.seen_at.1.max(b.seen_at.1) })
}

fn variable(
    recording: &Recording,
    key: &AccessKey,
    tally: &Tally,
    own_frame: FrameId,
    with_scope: bool,
) -> Option<String> {
    let region = &recording.regions[tally.place.0];
    let from_symbol = || match tally.place.1.0.wrapping_sub(region.start.0) {
        0 => region.symbol.clone(),
        offset => Some(format!("{}+{offset:#x}", region.symbol.as_ref()?)),
    };
    let from_pointer = || pointee(recording, key.stack, own_frame).cloned();
    let scope = region
        .symbol
        .as_deref()
        .filter(|_| with_scope)
        .and_then(|symbol| Some(&symbol[..symbol.rfind("::")? + 2]));
    recording
        .members
        .get(&tally.place)
        .map(|member| format!("{}{member}", scope.unwrap_or_default()))
        .or_else(from_symbol)
        .or_else(from_pointer)
}

/// The uses of two threads that show `verdict` best: two stores if there are any, and the commonest.
fn conflict(
    uses: &[Use<'_>],
    (one, other): (ThreadKey, ThreadKey),
    verdict: Verdict,
) -> Option<(usize, usize)> {
    let seen = |index: usize| uses[index].samples + uses[index].watched;
    let commonest = |task: ThreadKey| {
        let mut own: Vec<usize> = (0..uses.len()).filter(|index| uses[*index].thread.key() == task).collect();
        own.sort_by_key(|index| (!uses[*index].direction.writes(), std::cmp::Reverse(seen(*index))));
        own.into_iter().take(CANDIDATES)
    };
    let others: Vec<usize> = commonest(other).collect();
    let all = commonest(one).flat_map(|a| others.iter().map(move |b| (a.min(*b), a.max(*b))));
    let writer_first = all
        .map(|(a, b)| if uses[a].direction.writes() { (a, b) } else { (b, a) })
        .filter(|(a, _)| uses[*a].direction.writes());
    writer_first.max_by_key(|&(a, b)| {
        let overlaps = bytes(uses[a].offset, uses[a].size) & bytes(uses[b].offset, uses[b].size) != 0;
        (overlaps == (verdict == Verdict::TrueSharing), uses[b].direction.writes(), seen(a).min(seen(b)))
    })
}
