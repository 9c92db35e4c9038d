//! The formats of tracepoints.

use super::*;
use crate::tracepoint::render;

const NAP: Attr =
    Attr { kind: sys::PERF_TYPE_TRACEPOINT, config: 7, fields: sys::PERF_SAMPLE_RAW, flags: 0, branches: 0 };

fn nap(w: Writer) -> Vec<u8> {
    w.record(sys::PERF_RECORD_SAMPLE, 1, &[&w.stamp(1, 5), &w.halves(&[12, 1, u32::MAX - 1]), b"sh\0\0"])
}

#[test]
fn a_file_and_a_pipe_give_names_and_fields() {
    for w in BOTH {
        let data = w.tracing_data(0);
        let announcement = w.record(66, 0, &[&w.halves(&[data.len() as u32, 0])]);
        for file in
            [w.file(&[NAP], &[nap(w)], &[(1, data.clone())]), w.pipe(NAP, &[announcement, data, nap(w)])]
        {
            let (lines, description) = read_intact(&file, |description, _, record| match record {
                Record::Sample(sample) => {
                    Some(render(description.tracepoint_fields(sample.event), sample.raw))
                }
                _ => None,
            });
            assert_eq!(lines, ["state=-2 comm=sh"]);
            assert_eq!(names(&description), ["sched:nap"]);
        }
    }
}

#[test]
fn only_a_tracepoint_has_fields() {
    let w = BOTH[0];
    let file = w.file(&[Attr { kind: sys::PERF_TYPE_RAW, ..NAP }], &[nap(w)], &[(1, w.tracing_data(0))]);
    let (_, description) = read_intact(&file, sample_time);
    assert!(description.tracepoint_fields(0).is_empty() && description.tracepoint_fields(1).is_empty());
}

#[test]
fn samples_outlive_damaged_formats() {
    let w = BOTH[0];
    let (times, _, outcome) =
        read(&w.file(&[NAP], &[nap(w)], &[(1, w.tracing_data(0)[..120].to_vec())]), sample_time);
    assert_eq!((times, outcome.damaged_places), (vec![5], 1));
}
