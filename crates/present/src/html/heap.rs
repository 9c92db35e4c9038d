//! The data of the page's flame graphs of allocations.

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::tree::tree;
use stallscope_recording::{ALLOCATED_EVENT, LIVE_EVENT, PEAK_EVENT, PassKind};

use super::paths::{Name, Paths};

/// One call tree, and for each of the heap's events the bytes of each node's own allocations in a run.
pub(super) fn trees(profile: &Profile<'_>) -> Option<Value> {
    let mut paths = Paths::default();
    let mut place = |event| {
        let profile = profile.of_event(event)?;
        let nodes = tree(&profile, 0.0);
        let places =
            paths.add(nodes.iter().map(|node| (node.parent, node.label)), |label| Name::of(&profile, label));
        Some(Vec::from_iter(places.into_iter().zip(nodes)))
    };
    let placed = [place(LIVE_EVENT)?, place(PEAK_EVENT)?, place(ALLOCATED_EVENT)?];
    let runs = profile.recording.passes_of(PassKind::HEAP).count().max(1) as u64;
    let [live, peak, allocated] = placed.map(|nodes| {
        let mut bytes = vec![0u64; paths.size()];
        nodes
            .iter()
            .for_each(|(place, node)| bytes[*place] = bytes[*place].saturating_add(node.own.weight / runs));
        bytes
    });
    Some(json!({"paths": paths, "live": live, "peak": peak, "allocated": allocated}))
}
