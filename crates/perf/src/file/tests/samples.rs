//! Deferred call chains, LBR call stacks and context switches.

use super::*;
use crate::Switch;

const CHAINS: Attr = Attr { kind: 0, config: 0, fields: sys::PERF_SAMPLE_CALLCHAIN, flags: 0, branches: 0 };
const NONE: [u64; 0] = [];

fn waiting(w: Writer, thread: u32, time: u64, cookie: u64) -> Vec<u8> {
    w.sample(thread, time, &[4, sys::PERF_CONTEXT_KERNEL, 0xf00, sys::PERF_CONTEXT_USER_DEFERRED, cookie])
}

fn user_part(w: Writer, thread: u32, time: u64, cookie: u64, addresses: &[u64]) -> Vec<u8> {
    let start = w.words(&[cookie, addresses.len() as u64]);
    w.record(sys::PERF_RECORD_CALLCHAIN_DEFERRED, 2, &[&start, &w.words(addresses), &w.stamp(thread, time)])
}

#[test]
fn deferred_chains_are_joined_and_records_keep_their_order() {
    for w in BOTH {
        let records = [
            // Another CPU's ring can be written out first.
            user_part(w, 1, 6, 0xa, &[10, 11]),
            waiting(w, 1, 1, 0xa),
            waiting(w, 2, 2, 0xb),
            waiting(w, 1, 3, 0xa),
            user_part(w, 2, 4, 0xb, &[20]),
            w.record(sys::PERF_RECORD_EXIT, 0, &[&w.halves(&[2, 1, 2, 1]), &w.words(&[5]), &w.stamp(2, 5)]),
            waiting(w, 1, 7, 0xa),
        ];
        let (seen, _) = read_intact(&w.pipe(CHAINS, &records), |_, time, record| match record {
            Record::Sample(sample) => {
                assert_eq!(sample.chain?.kernel().iter().collect::<Vec<_>>(), [0xf00]);
                Some(format!("{time} {:?}", sample.chain?.user().iter().collect::<Vec<_>>()))
            }
            Record::Exit(_) => Some(format!("{time} exit")),
            _ => None,
        });
        assert_eq!(seen, ["1 [10, 11]", "2 [20]", "3 [10, 11]", "5 exit", "7 [10, 11]"]);
    }
}

#[test]
fn a_sample_comes_without_a_user_part_that_was_lost_or_is_of_the_next_program() {
    for w in BOTH {
        let exec = [&w.halves(&[2, 2])[..], b"next\0\0\0\0", &w.stamp(2, 5)];
        let records = [
            waiting(w, 1, 1, 0xa),
            waiting(w, 1, 2, 0xb),
            user_part(w, 1, 3, 0xb, &[10]),
            waiting(w, 2, 4, 0xc),
            w.record(sys::PERF_RECORD_COMM, sys::PERF_RECORD_MISC_COMM_EXEC, &exec),
            waiting(w, 2, 6, 0xc),
            user_part(w, 2, 7, 0xc, &[20]),
            waiting(w, 3, 8, 0xd),
        ];
        let (chains, _, outcome) = read(&w.pipe(CHAINS, &records), user_chain);
        assert_eq!(chains, [&NONE[..], &[10], &NONE, &[20], &NONE]);
        assert_eq!(outcome, Outcome { missing_user_chains: 3, ..Outcome::default() });
    }
}

#[test]
fn a_sample_does_not_hold_back_the_whole_file() {
    let w = BOTH[0];
    let mut records = vec![waiting(w, 1, 1, 0xa)];
    records.extend(vec![w.record(sys::PERF_RECORD_THROTTLE, 0, &[&[0; 60_000], &w.stamp(2, 2)]); 1200]);
    records.extend([waiting(w, 1, 3, 0xa), user_part(w, 1, 4, 0xa, &[10])]);
    assert_eq!(read(&w.pipe(CHAINS, &records), user_chain).0, [&NONE[..], &[10]]);
}

#[test]
fn only_a_branch_stack_of_calls_gives_calls() {
    const EXTRAS: u32 = sys::PERF_SAMPLE_BRANCH_HW_INDEX | sys::PERF_SAMPLE_BRANCH_COUNTERS;
    let calls = |w: Writer, branches: u32, fields: &[u64]| {
        let attr = Attr { fields: sys::PERF_SAMPLE_BRANCH_STACK, branches, ..Attr::default() };
        let (mut calls, description) =
            read_intact(&w.pipe(attr, &[w.sample(1, 1, fields)]), |_, _, record| {
                let Record::Sample(sample) = record else { return None };
                Some(sample.branch_calls()?.map(|(from, to)| (from.0, to.0)).collect::<Vec<_>>())
            });
        assert_eq!(description.decoder().events()[0].has_stacks(), !calls.is_empty());
        calls.pop()
    };
    for w in BOTH {
        let (stack, both) = (sys::PERF_SAMPLE_BRANCH_CALL_STACK, Some(vec![(10, 11), (20, 21)]));
        assert_eq!(calls(w, stack, &[2, 10, 11, 0, 20, 21, 0]), both);
        assert_eq!(calls(w, stack | EXTRAS, &[2, 99, 10, 11, 0, 20, 21, 0, 98, 97]), both);
        assert_eq!(calls(w, stack, &[0]), Some(Vec::new()));
        assert_eq!(calls(w, sys::PERF_SAMPLE_BRANCH_ANY, &[1, 10, 11, 0]), None);
    }
}

#[test]
fn every_switch_is_reported_with_or_without_a_cpu() {
    const OUT: u32 = sys::PERF_RECORD_MISC_SWITCH_OUT;
    for (w, cpu) in BOTH.into_iter().flat_map(|w| [(w, None), (w, Some(3))]) {
        let attr =
            Attr { fields: cpu.map_or(0, |_| sys::PERF_SAMPLE_CPU), flags: 1 << 26, ..Attr::default() };
        let place = cpu.map_or(Vec::new(), |cpu| w.halves(&[cpu, 0]));
        let records = [
            w.record(sys::PERF_RECORD_SWITCH, 0, &[&w.stamp(7, 1), &place]),
            w.record(sys::PERF_RECORD_SWITCH, OUT, &[&w.stamp(7, 2), &place]),
            w.record(
                sys::PERF_RECORD_SWITCH_CPU_WIDE,
                OUT | sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT,
                &[&w.halves(&[8, 8]), &w.stamp(7, 3), &place],
            ),
        ];
        let (switches, description) = read_intact(&w.pipe(attr, &records), |_, _, record| match record {
            Record::Switch { task, cpu, direction } => Some((task.tid.0, cpu.map(|cpu| cpu.0), direction)),
            _ => None,
        });
        assert_eq!(
            switches,
            [Switch::In, Switch::Blocked, Switch::Preempted].map(|direction| (7, cpu, direction))
        );
        assert!(description.decoder().events()[0].has_switch_events());
    }
}
