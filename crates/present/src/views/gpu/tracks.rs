//! Each frame, submit and pass as columns, for the page to draw. Starts are in microseconds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use stallscope_analyze::gpu::{Context, Gpu};
use stallscope_recording::Submit;
use stallscope_types::Timestamp;

use crate::json::microseconds;

/// About 3 MB of the page.
const MAX_SPANS: usize = 150_000;

/// A context, its queue unless the track has compilations, and whether it has passes.
type TrackKey = (usize, Option<[u32; 2]>, bool);

#[derive(Default)]
struct Track {
    starts: Vec<i64>,
    lengths_ns: Vec<u64>,
    /// Indices into the list of all names.
    names: Vec<usize>,
}

/// The frames of all contexts, with what bounds each.
pub(super) fn frames(view: Option<&Gpu>) -> Value {
    let (mut starts, mut lengths, mut bounds, mut contexts) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut words = BTreeMap::new();
    for (own, context) in view.iter().flat_map(|view| &view.contexts).enumerate() {
        for (index, frame) in context.frames.iter().enumerate() {
            let bound = context.bound(index);
            starts.push(microseconds(frame.timing.start.since(context.origin)));
            lengths.push(microseconds(frame.length()));
            bounds.push(bound.code());
            contexts.push(own);
            words.insert(bound.code(), bound.words());
        }
    }
    json!({"starts": starts, "lengths": lengths, "bounds": bounds, "contexts": contexts, "bound_words": words})
}

/// Two tracks for each queue, and one for compilations. Of too many submits, the longest are kept.
pub(super) fn queues(view: &Gpu) -> Value {
    let all = view
        .contexts
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.submits.iter().map(move |submit| (index, submit)));
    let mut submits: Vec<(usize, &Submit)> = all.filter(|(_, submit)| submit.length().is_some()).collect();
    submits.sort_by_key(|(_, submit)| Reverse(submit.length()));
    let mut room = MAX_SPANS;
    let kept = submits.iter().take_while(|(_, submit)| {
        room.checked_sub(1 + submit.passes.len()).map(|left| room = left).is_some()
    });
    let kept = kept.count();
    let left_out = submits.split_off(kept).len();
    submits.sort_by_key(|(_, submit)| submit.start);

    let (mut tracks, mut names) = (BTreeMap::<TrackKey, Track>::new(), BTreeMap::<&str, usize>::new());
    let mut add = |key, context: &Context, name, start: Timestamp, length| {
        let (track, next) = (tracks.entry(key).or_default(), names.len());
        track.starts.push(microseconds(start.since(context.origin)));
        track.lengths_ns.push(length);
        track.names.push(*names.entry(name).or_insert(next));
    };
    for (index, submit) in submits {
        let (context, queue) = (&view.contexts[index], Some(submit.queue));
        add((index, queue, false), context, "submit", submit.start, submit.length().unwrap_or(0));
        for pass in &submit.passes {
            add(
                (index, queue, true),
                context,
                context.pass_name(pass.name),
                submit.start_of(pass),
                pass.length,
            );
        }
    }
    for (index, context) in view.contexts.iter().enumerate() {
        for call in context.compilations.iter().take(MAX_SPANS) {
            add((index, None, false), context, "compilation", call.start, call.length);
        }
    }
    let track = |((context, queue, has_passes), Track { starts, lengths_ns, names }): (TrackKey, Track)| {
        let (title, kind) = match queue {
            Some([family, index]) if has_passes => (format!("Passes on queue {family}.{index}"), "passes"),
            Some([family, index]) => (format!("Submits to queue {family}.{index}"), "submits"),
            None => ("Compiling".to_owned(), "compilations"),
        };
        json!({"context": context, "title": title, "kind": kind, "starts": starts, "lengths_ns": lengths_ns, "names": names})
    };
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|(_, index)| *index);
    let (names, tracks) = (
        Vec::from_iter(names.into_iter().map(|(name, _)| name)),
        Vec::from_iter(tracks.into_iter().map(track)),
    );
    json!({"names": names, "tracks": tracks, "left_out": left_out})
}
