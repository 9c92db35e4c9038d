//! Counting on past the exec of a set-id program.
//!
//! The kernel takes a process's inherited counters away there, but a privileged user may open new ones. A BPF program
//! says when, so that nothing of ours wakes up for any other exec, and the counts stay as undisturbed as perf's.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use stallscope_bpf::SetIdWatch;
use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::Place;
use stallscope_session::Target;
use stallscope_types::Pid;

use super::{Places, lock};
use crate::error::MeasureError;
use crate::target_set::{add_roots, family_of, own_thread, room_for};
use crate::worker::{Worker, go_first};

/// Gives new counters to each process of the `target` that loses them, until the result is dropped. All of those that
/// `roots` have now must have counters. What it cannot count shows as [uncounted](super::Counting::uncounted).
pub(super) fn follow(
    host: &Host,
    (target, roots): (&Target, &[Pid]),
    places: Arc<Mutex<Places>>,
) -> Result<Worker<()>, MeasureError> {
    let (family, host) = (family_of(host, roots)?, host.clone());
    let mut watch = SetIdWatch::start(room_for(&family), host.pid_namespace()?)?;
    match target {
        Target::Launched => watch.target().expect_launch(own_thread())?,
        _ => _ = add_roots(&host, watch.target(), roots, family)?,
    }
    Ok(Worker::spawn("set-id", move |stop| {
        go_first();
        let mut attached = FxHashMap::default();
        while stop.wait_for(&watch).unwrap_or(false) {
            while let Some((pid, time)) = watch.take() {
                // A process that starts one program after another is reported for each until it has its new counters.
                if attached.get(&pid).is_some_and(|since| time < *since) {
                    continue;
                }
                let (tid, places) = (pid.main_thread(), &mut *lock(&places));
                let unit = places.list.len();
                // Counters that were opened are read under their unit, also if they could not be started.
                let _ = places.counters.attach_started(unit, tid);
                attached.insert(pid, now());
                let thread = Some((tid, host.process(pid).thread_name(tid).unwrap_or_default()));
                places.list.push(Place { thread, ..Place::default() });
            }
        }
    })?)
}
