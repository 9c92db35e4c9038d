//! What is missing from the allocations of a recording, and what to do about it.

use stallscope_recording::{GapKind, HeapSource, Pass, UnseenReason};

use crate::words::{counted, seconds};

pub(crate) const WITHOUT_PYTHON: &str =
    "To see Python's own functions in these stacks, attach with `sudo stallscope record --heap -p PID`.";

fn explain(names: &str, reason: UnseenReason) -> String {
    match reason {
        UnseenReason::Go => format!(
            "Go's own heap, in {names}, cannot be seen. Use Go's heap profile: runtime/pprof or net/http/pprof, and `go tool pprof`."
        ),
        UnseenReason::Jvm => format!(
            "Java's objects, in {names}, cannot be seen, but only the JVM's native memory. Use Flight Recorder (`jcmd PID JFR.start`), or `jcmd PID GC.class_histogram`."
        ),
        UnseenReason::Static => format!(
            "The allocations of {names} cannot be seen, because a program that is linked statically loads no library. Link it dynamically, or keep its symbols and attach with `sudo stallscope record --heap -p PID`."
        ),
        UnseenReason::OwnAllocator => format!(
            "The blocks of {names} cannot be seen, because a malloc that is built into a program comes before any library's. Attach with `sudo stallscope record --heap -p PID`, or build with a shared allocator."
        ),
        UnseenReason::NotLoaded => format!(
            "The allocations of {names} cannot be seen, because it was started without LD_PRELOAD, or as another user. Have `record --heap` start it directly, as that user."
        ),
        UnseenReason::Sandboxed => format!(
            "The allocations of {names} cannot be seen since it set a seccomp filter, which might forbid what sampling needs. Attach with `sudo stallscope record --heap -p PID`."
        ),
        UnseenReason::NoAllocator => format!(
            "The allocations of {names} cannot be seen, because no malloc was found in it, as in a stripped static program. Keep its symbols, or link it dynamically."
        ),
    }
}

/// The programs whose allocations cannot be seen, as a sentence with its fix for each reason.
pub(super) fn unseen(passes: &[&Pass]) -> Vec<String> {
    let setups = passes.iter().flat_map(|pass| &pass.heap);
    let mut all =
        Vec::from_iter(setups.flat_map(|setup| &setup.unseen).map(|(name, reason)| (*reason, name.as_str())));
    all.sort_unstable();
    all.dedup();
    let of_reason = |same: &[(UnseenReason, &str)]| {
        explain(&Vec::from_iter(same.iter().map(|(_, name)| *name)).join(", "), same[0].0)
    };
    all.chunk_by(|a, b| a.0 == b.0).map(of_reason).collect()
}

pub(super) fn count(passes: &[&Pass], kind: GapKind) -> u64 {
    let gaps = passes.iter().flat_map(|pass| &pass.gaps).filter(|gap| gap.kind == kind);
    gaps.fold(0, |sum, gap| sum.saturating_add(gap.count))
}

/// All reasons to doubt the figures of `passes`.
pub(crate) fn warnings(passes: &[&Pass]) -> Vec<String> {
    let [samples, frees] = [GapKind::LostSamples, GapKind::LostFrees].map(|kind| count(passes, kind));
    let stopped = passes.iter().find_map(|pass| Some(pass.heap.as_ref()?.stopped?.since(pass.start)));
    let others = [
        (samples > 0).then(|| {
            format!("{} of allocations got lost, so the figures are too low.", counted(samples, "sample"))
        }),
        (frees > 0)
            .then(|| format!("{} got lost, so some blocks seem live and are not.", counted(frees, "free"))),
        stopped.map(|time| format!("Allocations were sampled only for the first {}.", seconds(time))),
        passes
            .iter()
            .any(|pass| pass.cut_short)
            .then(|| "The heap pass was cut short. What it had written is used.".to_owned()),
    ];
    unseen(passes).into_iter().chain(others.into_iter().flatten()).collect()
}

/// Whether older blocks than those of `passes` may be live.
pub(super) fn is_attached(passes: &[&Pass]) -> bool {
    passes.iter().flat_map(|pass| &pass.heap).any(|setup| setup.source == HeapSource::Probes)
}
