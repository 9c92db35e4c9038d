//! Files from simpleperf, and records of unknown kinds.

use super::*;
use crate::file::{Recorder, simpleperf};

fn meta_info(events: &str) -> (usize, Vec<u8>) {
    (129, format!("clockid\0monotonic\0event_type_info\0{events}\0").into_bytes())
}

fn simpleperf_record(w: Writer, kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    w.record(kind, (8 + parts.concat().len() as u32) >> 16, parts)
}

fn compressed(w: Writer, records: &[Vec<u8>]) -> Vec<u8> {
    w.record(81, 0, &[&zstd::bulk::compress(&records.concat(), 1).unwrap()])
}

#[test]
fn unknown_records_are_counted_and_are_no_damage() {
    for w in BOTH {
        let records: Vec<_> = [40, 100, 500, 0x8001, 0xffff]
            .into_iter()
            .flat_map(|kind| [w.sample(1, kind.into(), &[]), w.record(kind, 3, &[&[0xee; 24]])])
            .collect();
        for file in [w.pipe(Attr::default(), &records), w.pipe(Attr::default(), &[compressed(w, &records)])] {
            let (times, description, outcome) = read(&file, sample_time);
            assert_eq!((times.len(), description.recorder), (5, Recorder::Perf));
            assert_eq!(outcome, Outcome { unknown_records: 5, ..Outcome::default() });
        }
    }
}

#[test]
fn damage_is_not_taken_for_an_unknown_record() {
    for w in BOTH {
        let wrong_size = [w.record(500, 0, &[&[0xee; 8]]), vec![0xee; 8]].concat();
        for garbage in
            [wrong_size, w.record(0x1234_5678, 0, &[]), vec![0; 16], w.record(simpleperf::SPLIT, 0, &[])]
        {
            let records = [w.sample(1, 1, &[]), garbage, w.sample(1, 2, &[])];
            let (times, _, outcome) =
                read(&w.file(&[Attr::default()], &records, &[meta_info("a,0,0")]), sample_time);
            assert_eq!((times, outcome.damaged_places, outcome.unknown_records), (vec![1, 2], 1, 0));
        }
    }
}

#[test]
fn a_large_record_is_read_whole_split_or_compressed() {
    for (w, kind) in BOTH.into_iter().flat_map(|w| [(w, 66), (w, simpleperf::TRACING_DATA)]) {
        // The older kind has no room for a size of over 64 KiB.
        let data = w.tracing_data(if kind == 66 { 0 } else { (2 << 16) - 16 });
        let whole = simpleperf_record(w, kind, &[&w.halves(&[data.len() as u32]), &data, &[0; 4]]);
        let mut split: Vec<_> =
            whole.chunks(65_527).map(|piece| w.record(simpleperf::SPLIT, 0, &[piece])).collect();
        split.push(w.record(simpleperf::SPLIT_END, 0, &[]));
        for record in [whole, split.concat(), compressed(w, &split)] {
            let attr = Attr { kind: sys::PERF_TYPE_TRACEPOINT, config: 7, ..Attr::default() };
            let (times, description) =
                read_intact(&w.file(&[attr], &[record, w.sample(1, 5, &[])], &[meta_info("")]), sample_time);
            assert_eq!((times, description.tracepoint_fields(0).len()), (vec![5], 3));
        }
    }
}

#[test]
fn events_get_their_names_and_late_ids() {
    for w in BOTH {
        let attrs = [(0, 1), (8, 0x4000)].map(|(kind, config)| Attr {
            kind,
            config,
            fields: sys::PERF_SAMPLE_ID,
            ..Attr::default()
        });
        let ids = w.record(simpleperf::EVENT_ID, 0, &[&w.words(&[2, 0, 70, 1, 71])]);
        let file = w.file(
            &attrs,
            &[ids, w.sample(1, 1, &[71]), w.sample(1, 2, &[70])],
            &[meta_info("a,b,0,1\ncs-etm,8,0")],
        );
        let (events, description) = read_intact(&file, |description, _, record| match record {
            Record::Sample(sample) => Some(description.event(sample.event)?.0),
            _ => None,
        });
        assert_eq!(events, ["cs-etm", "a,b"]);
        assert_eq!(description.recorder, Recorder::Simpleperf);
    }
}

#[test]
fn the_initial_threads_come_before_the_samples() {
    for w in BOTH {
        let comm = w.record(sys::PERF_RECORD_COMM, 0, &[&w.halves(&[1, 1]), b"init\0\0\0\0", &w.stamp(1, 0)]);
        for initial in [comm.clone(), compressed(w, &[comm])] {
            let file =
                w.file(&[Attr::default()], &[compressed(w, &[w.sample(1, 5, &[])])], &[(134, initial)]);
            let (is_comm, _) = read_intact(&file, |_, _, record| Some(matches!(record, Record::Comm { .. })));
            assert_eq!(is_comm, [true, false]);
        }
    }
}

#[test]
fn chains_come_as_from_the_kernel_and_the_command_line_says_who_unwound_them() {
    const USER: u64 = sys::PERF_CONTEXT_USER;
    let cases = [
        ("-g", true),
        ("--call-graph dwarf,512", true),
        ("--call-graph fp", false),
        ("-g --no-unwind", false),
    ];
    for (w, (options, is_unwound)) in BOTH.into_iter().flat_map(|w| cases.map(|case| (w, case))) {
        let line = format!("/bin/simpleperf record {options}");
        let mut command = w.halves(&[line.split(' ').count() as u32]);
        command
            .extend(line.split(' ').flat_map(|word| [w.halves(&[word.len() as u32]), word.into()].concat()));
        let attr = Attr { fields: sys::PERF_SAMPLE_CALLCHAIN, ..Attr::default() };
        let sample = w.sample(1, 5, &[6, USER, USER, 0x100, 0x1ff, USER, 0x2ff]);
        let (chains, description) = read_intact(&w.file(&[attr], &[sample], &[(11, command)]), user_chain);
        assert_eq!((chains, description.has_unwound_chains()), (vec![vec![0x100, 0x200, 0x300]], is_unwound));
    }
}
