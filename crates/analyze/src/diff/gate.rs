//! Whether two profiles can decide if a change is a regression.

use stallscope_recording::{Exit, Extent};

use super::cost::has_whole_runs;
use super::{By, Diff, Measure};
use crate::Profile;
use crate::summary::FEW_SAMPLES;

/// With more of the samples lost, the times of functions are too low by more than a gate usually allows.
const MAX_LOST: f64 = 0.05;

/// What is wrong with one side, as a predicate, and its fix.
pub(super) fn fault(profile: &Profile<'_>) -> Option<(String, &'static str)> {
    let runs = || profile.passes().filter_map(|pass| pass.run);
    let failure =
        runs().filter(|run| run.extent != Extent::TimeLimit).find_map(|run| run.exit.and_then(Exit::failure));
    let failed = failure.map(|how| (format!("is of a command that {how}"), "mend that, and record again"));
    let is_cut = profile.coverage.cut_short || runs().any(|run| run.extent == Extent::Interrupted);
    failed.or_else(|| is_cut.then(|| ("was interrupted or cut short".to_owned(), "record again")))
}

fn too_few_samples(profile: &Profile<'_>) -> Option<String> {
    let (samples, lost) = (profile.total.samples, profile.coverage.lost);
    if samples < FEW_SAMPLES {
        Some(format!(
            "has only {samples} samples, and a verdict needs {FEW_SAMPLES}; record with a higher -f, or with --repeat"
        ))
    } else {
        (lost as f64 > MAX_LOST * profile.coverage.samples as f64)
            .then(|| format!("lost {lost} samples; record with a lower -f or a larger --buffer-size"))
    }
}

/// Why `diff` gives no verdict on `sides`, each with the name of its file, if it does not.
pub fn obstacle(sides: [(&str, &Profile<'_>); 2], diff: &Diff, by: By) -> Option<String> {
    let of_side = |check: fn(&Profile<'_>) -> Option<String>| {
        sides.iter().find_map(|(name, profile)| Some(format!("{name} {}", check(profile)?)))
    };
    let [(before_name, before), (after_name, after)] = sides;
    let unlike = || match (has_whole_runs(before), has_whole_runs(after)) {
        _ if by == By::Share => None,
        _ if diff.measure == Measure::Share => Some(
            "the two sides sampled different events; choose one that both have with -e, or use --by share"
                .to_owned(),
        ),
        _ if before.event.user_only != after.event.user_only => {
            Some("only one side sampled the kernel; record both as the same user".to_owned())
        }
        (true, false) | (false, true) => Some(format!(
            "only one of {before_name} and {after_name} is a whole run of a command; record both alike, or use --by share"
        )),
        _ => None,
    };
    of_side(|profile| fault(profile).map(|(what, fix)| format!("{what}; {fix}")))
        .or_else(|| of_side(too_few_samples))
        .or_else(unlike)
}
