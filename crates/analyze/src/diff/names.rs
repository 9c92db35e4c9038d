//! Pairing the functions of two profiles.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_recording::Table;
use stallscope_types::BuildId;

use super::identity::stable_name;
use crate::functions::identity::{Identity, qualifiers};
use crate::functions::unknown_name;
use crate::{Function, FunctionId, Profile};

/// More functions than this under one name are not told apart, to bound the time that a file can ask for.
const MOST_NAMESAKES: usize = 1000;

/// One function of one side: its identity, and its pieces and specialised copies.
type Whole<'a> = (&'a Identity, Vec<FunctionId>);

/// For each side, the name by which each function is known on both. Modules are left out of it, since a new
/// build often has a new file name. Addresses in one build mean nothing in another, so the unnamed code of a
/// module that was rebuilt is taken as one.
pub fn common_names(profiles: [&Profile<'_>; 2]) -> [Table<FunctionId, String>; 2] {
    let mut names = plain_names(profiles);
    let mut namesakes: FxHashMap<(String, bool), [Vec<FunctionId>; 2]> = FxHashMap::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        for (id, function) in profile.functions.table().iter().filter(|(_, function)| function.miss.is_none())
        {
            namesakes.entry((names[side][id].clone(), function.is_kernel)).or_default()[side].push(id);
        }
    }
    let is_shared =
        |ids: &[Vec<FunctionId>; 2]| (2..=MOST_NAMESAKES).contains(&ids[0].len().max(ids[1].len()));
    for ids in namesakes.into_values().filter(is_shared) {
        let sides = [0, 1].map(|side| wholes(profiles[side].functions.table(), &ids[side]));
        if sides.iter().all(|wholes| wholes.len() < 2) {
            continue;
        }
        let pairs = pair(sides);
        let identities: Vec<&Identity> = pairs.iter().map(|(identity, _)| *identity).collect();
        for ((_, ids), qualifier) in pairs.iter().zip(qualifiers(&identities)) {
            for (names, ids) in names.iter_mut().zip(ids) {
                ids.iter().for_each(|id| names[*id].push_str(&qualifier));
            }
        }
    }
    names
}

fn plain_names(profiles: [&Profile<'_>; 2]) -> [Table<FunctionId, String>; 2] {
    let builds = |profile: &Profile<'_>, name: &str| -> FxHashSet<Option<BuildId>> {
        let modules = profile.recording.modules.values().iter();
        modules.filter(|module| module.name() == name).map(|module| module.build_id.clone()).collect()
    };
    let is_same_build = |name: &str| {
        let known = builds(profiles[0], name);
        !known.contains(&None) && known == builds(profiles[1], name)
    };
    let mut same_builds: FxHashMap<&str, bool> = FxHashMap::default();
    profiles.map(|profile| {
        // In Go a dot is part of the name, and `main.cold` is a function of its own.
        let all = profile.functions.table().values();
        let in_runtime = all.iter().filter(|function| function.name.starts_with("runtime."));
        let in_go: FxHashSet<&str> = in_runtime.map(|function| function.module.as_str()).collect();
        let names = all.iter().map(|function| match function.miss {
            Some(_)
                if *same_builds
                    .entry(&function.module)
                    .or_insert_with(|| is_same_build(&function.module)) =>
            {
                function.name.clone()
            }
            Some(reason) => unknown_name(&function.module, reason),
            None if in_go.contains(function.module.as_str()) => function.plain_name().to_owned(),
            None => stable_name(function.plain_name()).to_owned(),
        });
        names.collect()
    })
}

/// Puts pieces such as `f.cold` with the `f` of their file.
fn wholes<'a>(functions: &'a Table<FunctionId, Function>, ids: &[FunctionId]) -> Vec<Whole<'a>> {
    let mut ids = ids.to_vec();
    ids.sort_by_key(|id| functions[*id].plain_name().len());
    let mut wholes: Vec<Whole<'a>> = Vec::new();
    for id in ids {
        let function = &functions[id];
        let is_rival = |other: &FunctionId| {
            (functions[*other].plain_name(), &functions[*other].module)
                == (function.plain_name(), &function.module)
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

/// Pairs the likeliest first. Each comes with its later identity.
fn pair<'a>([mut before, after]: [Vec<Whole<'a>>; 2]) -> Vec<(&'a Identity, [Vec<FunctionId>; 2])> {
    let mut candidates = Vec::new();
    for (earlier, (identity, _)) in before.iter().enumerate() {
        let likeness =
            |(later, whole): (usize, &Whole<'_>)| Some((identity.likeness(whole.0)?, earlier, later));
        candidates.extend(after.iter().enumerate().filter_map(likeness));
    }
    // Of equals, the first is paired with the first, which keeps the order of their code.
    candidates.sort_by(|a, b| b.0.cmp(&a.0));
    let mut pairs: Vec<_> = after.into_iter().map(|(identity, ids)| (identity, [Vec::new(), ids])).collect();
    for (_, earlier, later) in candidates {
        if pairs[later].1[0].is_empty() {
            pairs[later].1[0] = std::mem::take(&mut before[earlier].1);
        }
    }
    let unpaired = before.into_iter().filter(|(_, ids)| !ids.is_empty());
    pairs.extend(unpaired.map(|(identity, ids)| (identity, [ids, Vec::new()])));
    pairs
}
