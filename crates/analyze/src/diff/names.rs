//! Pairing the functions of two profiles.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_demangle::{is_whole_function, without_suffixes};
use stallscope_recording::Table;
use stallscope_types::BuildId;

use super::closures;
use crate::functions::identity::{Identity, qualifiers};
use crate::functions::unknown_name;
use crate::hot::hot;
use crate::{Function, FunctionId, Profile};

/// More functions than this under one name are not told apart, so that a crafted file cannot take quadratic time.
const MAX_NAMESAKES: usize = 1000;

/// One function of one side: its identity, and its pieces and specialised copies.
type Whole<'a> = (&'a Identity, Vec<FunctionId>);

/// For each side, the name by which each function is known on both. Modules are left out of it, since a new
/// build often has a new file name. Addresses in one build mean nothing in another, so the unnamed code of a
/// module that was rebuilt is taken as one.
pub fn common_names(profiles: [&Profile<'_>; 2]) -> [Table<FunctionId, String>; 2] {
    let unchanged = unchanged_modules(profiles);
    let mut names = plain_names(profiles, &unchanged);
    let samples = profiles.map(|profile| samples_in_rebuilt(profile, &unchanged));
    let joint_names = closures::joint_names(&[0, 1].map(|side| {
        let sampled = samples[side].iter().filter(|(_, samples)| **samples > 0);
        sampled.map(|(id, samples)| (names[side][id].as_str(), *samples)).collect()
    }));
    let mut namesakes: FxHashMap<(String, bool), [Vec<FunctionId>; 2]> = FxHashMap::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        for (id, function) in profile.functions.table().iter().filter(|(_, function)| function.miss.is_none())
        {
            match joint_names.get(&names[side][id]) {
                Some(joint) => names[side][id].clone_from(joint),
                None => {
                    namesakes.entry((names[side][id].clone(), function.is_kernel)).or_default()[side].push(id)
                }
            }
        }
    }
    let is_shared =
        |ids: &[Vec<FunctionId>; 2]| (2..=MAX_NAMESAKES).contains(&ids[0].len().max(ids[1].len()));
    for ids in namesakes.into_values().filter(is_shared) {
        let sides = [0, 1].map(|side| wholes(profiles[side].functions.table(), &ids[side]));
        // A recording from before format 3 has them all as one.
        let is_lumped = |wholes: &Vec<Whole<'_>>| wholes.iter().any(|(identity, _)| identity.is_name_only());
        if sides.iter().all(|wholes| wholes.len() < 2) || sides.iter().any(is_lumped) {
            continue;
        }
        let identities = [0, 1].map(|side| {
            let functions = &profiles[side].functions;
            Vec::from_iter(ids[side].iter().map(|id| (&functions[*id].identity, samples[side][*id])))
        });
        let pairs = pair(sides, !has_renumbered_hashes(&identities));
        let identities: Vec<&Identity> = pairs.iter().map(|(identity, _)| *identity).collect();
        for ((_, ids), qualifier) in pairs.iter().zip(qualifiers(&identities)) {
            for (names, ids) in names.iter_mut().zip(ids) {
                ids.iter().for_each(|id| names[*id].push_str(&qualifier));
            }
        }
    }
    names
}

/// The samples in and under each function, or zero for those of `unchanged` modules.
fn samples_in_rebuilt(profile: &Profile<'_>, unchanged: &FxHashSet<&str>) -> Table<FunctionId, u64> {
    let mut samples = profile.functions.table().map(|_| 0);
    for row in hot(profile, true) {
        if !unchanged.contains(profile.functions[row.function].module.as_str()) {
            samples[row.function] = row.total.samples;
        }
    }
    samples
}

/// Whether the linker's names of these namesakes, given with their samples, may have passed from one to another. If
/// the sides have none in common, as after a change of compiler, it is their lines that must have stayed.
fn has_renumbered_hashes(sides: &[Vec<(&Identity, u64)>; 2]) -> bool {
    let by = |number: fn(&Identity) -> Option<u32>| {
        let numbered = move |(identity, samples): &(&Identity, u64)| Some((number(identity)?, *samples));
        sides.each_ref().map(|side| Vec::from_iter(side.iter().filter_map(numbered)))
    };
    let hashes = by(|identity| identity.linker_name);
    let [before, after] =
        hashes.each_ref().map(|side| FxHashSet::from_iter(side.iter().map(|(hash, _)| *hash)));
    let numbers = if before.is_disjoint(&after) { by(|identity| Some(identity.line)) } else { hashes };
    closures::may_be_renumbered(numbers)
}

/// The names of the modules that are the same build on both sides.
fn unchanged_modules<'a>(profiles: [&Profile<'a>; 2]) -> FxHashSet<&'a str> {
    let mut builds: FxHashMap<&str, [FxHashSet<Option<&BuildId>>; 2]> = FxHashMap::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        for module in profile.recording.modules.values() {
            builds.entry(module.name()).or_default()[side].insert(module.build_id.as_ref());
        }
    }
    builds.retain(|_, [before, after]| !before.contains(&None) && before == after);
    builds.into_keys().collect()
}

fn plain_names(profiles: [&Profile<'_>; 2], unchanged: &FxHashSet<&str>) -> [Table<FunctionId, String>; 2] {
    profiles.map(|profile| {
        // In Go a dot is part of the name, and `main.cold` is a function of its own.
        let all = profile.functions.table().values();
        let in_runtime = all.iter().filter(|function| function.name.starts_with("runtime."));
        let in_go: FxHashSet<&str> = in_runtime.map(|function| function.module.as_str()).collect();
        let names = all.iter().map(|function| match function.miss {
            Some(_) if unchanged.contains(function.module.as_str()) => function.name.clone(),
            Some(reason) => unknown_name(&function.module, reason),
            None if in_go.contains(function.module.as_str()) => function.plain_name().to_owned(),
            None => without_suffixes(function.plain_name()).to_owned(),
        });
        names.collect()
    })
}

/// Puts pieces such as `f.cold` with the `f` of their file.
fn wholes<'a>(functions: &'a Table<FunctionId, Function>, ids: &[FunctionId]) -> Vec<Whole<'a>> {
    let mut ids = ids.to_vec();
    ids.sort_by_key(|id| !is_whole_function(functions[*id].plain_name()));
    let mut wholes: Vec<Whole<'a>> = Vec::new();
    for id in ids {
        let function = &functions[id];
        let is_rival = |other: &FunctionId| {
            let (other, name) = (&functions[*other], function.plain_name());
            let is_namesake = other.plain_name() == name
                || is_whole_function(other.plain_name()) && is_whole_function(name);
            other.module == function.module
                && (is_namesake || other.identity.has_other_path(&function.identity))
        };
        let candidates = wholes.iter_mut().filter(|(_, pieces)| !pieces.iter().any(is_rival));
        let candidates = candidates.filter_map(|whole| Some((function.identity.likeness(whole.0)?, whole)));
        match candidates.max_by_key(|(likeness, _)| *likeness) {
            Some((_, (_, pieces))) => pieces.push(id),
            None => wholes.push((&function.identity, vec![id])),
        }
    }
    wholes
}

/// Pairs the likeliest first. Where two are equally likely, a guess could show a change that never was, so they are
/// taken together. Each group comes with an identity, from the later side if it has one. Unless it
/// `trusts_numbers`, lines and linker's names make no pair likelier.
fn pair<'a>(
    [before, after]: [Vec<Whole<'a>>; 2],
    trusts_numbers: bool,
) -> Vec<(&'a Identity, [Vec<FunctionId>; 2])> {
    let all: Vec<(usize, Whole<'a>)> =
        after.into_iter().map(|whole| (1, whole)).chain(before.into_iter().map(|whole| (0, whole))).collect();
    let (later, mut candidates) = (all.partition_point(|(side, _)| *side == 1), Vec::new());
    for (one, other) in (0..later).flat_map(|one| (later..all.len()).map(move |other| (one, other))) {
        let likeness = all[one].1.0.likeness(all[other].1.0);
        let likeness =
            likeness.map(|likeness| if trusts_numbers { likeness } else { likeness.without_numbers() });
        candidates.extend(likeness.map(|likeness| (Reverse(likeness), one, other)));
    }
    candidates.sort_unstable();
    // Each is in the group of the first function that it is linked with.
    let (mut groups, mut is_paired) = (Vec::from_iter(0..all.len()), vec![false; all.len()]);
    for equals in candidates.chunk_by(|a, b| a.0 == b.0) {
        let links: Vec<_> =
            equals.iter().filter(|(_, one, other)| !is_paired[*one] && !is_paired[*other]).collect();
        for &(_, one, other) in links {
            (is_paired[one], is_paired[other]) = (true, true);
            let (kept, joined) = (groups[one].min(groups[other]), groups[one].max(groups[other]));
            if kept != joined {
                groups.iter_mut().filter(|group| **group == joined).for_each(|group| *group = kept);
            }
        }
    }
    let mut pairs = BTreeMap::new();
    for ((side, (identity, ids)), group) in all.into_iter().zip(groups) {
        pairs.entry(group).or_insert((identity, [Vec::new(), Vec::new()])).1[side].extend(ids);
    }
    pairs.into_values().collect()
}

#[cfg(test)]
mod tests {
    use stallscope_recording::Id;

    use super::*;

    /// The groups of functions that are declared at these lines of one file, by their places in the lists.
    fn paired(lines: [&[u32]; 2]) -> Vec<[Vec<usize>; 2]> {
        let at = |line: &u32| Identity { file: "a.c".to_owned(), line: *line, ..Identity::default() };
        let identities = lines.map(|lines| Vec::from_iter(lines.iter().map(at)));
        let sides = identities
            .each_ref()
            .map(|side| side.iter().zip(0..).map(|(it, at)| (it, vec![FunctionId::at(at)])).collect());
        pair(sides, true)
            .into_iter()
            .map(|(_, ids)| ids.map(|ids| ids.into_iter().map(Id::index).collect()))
            .collect()
    }

    #[test]
    fn the_nearest_are_paired_and_those_that_cannot_be_told_apart_are_one() {
        assert_eq!(
            paired([&[10, 50], &[53, 90, 13]]),
            [[vec![1], vec![0]], [vec![], vec![1]], [vec![0], vec![2]]]
        );
        assert_eq!(paired([&[7, 7, 30], &[7, 7, 30]]), [[vec![0, 1], vec![0, 1]], [vec![2], vec![2]]]);
    }
}
