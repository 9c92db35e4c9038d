//! Verdicts on made-up accesses, for the cases that a live test cannot stage at will.

use stallscope_recording::{
    Accesses, Append, Data, Import, MemorySetup, Region, SharedMemory, Sighting, Tables,
};
use stallscope_types::{Cpu, Pid, Supplier, Tid, Timestamp};

use super::*;
use crate::Filter;

const PERIOD: u64 = 500_000;
const FALSE: [Verdict; 1] = [Verdict::FalseSharing];
const TRUE: [Verdict; 1] = [Verdict::TrueSharing];

/// Two threads on two CPUs store to neighbouring words in turn, except as `change` has it. It is
/// given the thread's number and the access's. The third thread is another process's.
fn recorded(line_size: u32, change: impl Fn(u64, u64, &mut Access)) -> Recording {
    let (mut tables, mut data) = (Tables::default(), Data::default());
    let threads = [(1, 1), (1, 2), (3, 3)].map(|(pid, tid)| {
        tables.threads.push(Thread {
            pid: Pid(pid),
            tid: Tid(tid),
            name: String::new(),
            process_name: String::new(),
            ..Thread::default()
        })
    });
    let region = data.regions.push(Region::default());
    for start in [0x1000, 0x9000] {
        data.regions.push(Region {
            start: Address(start),
            shared: Some(SharedMemory { device: 1, inode: 7, offset: 0 }),
            ..Region::default()
        });
    }
    data.regions.push(Region { mapping: "/memfd:stallscope-heap-layer".to_owned(), ..Region::default() });
    let access = |index: u64| {
        let (thread, round) = (index % 2, index / 2);
        let mut access = Access {
            time: Timestamp(round * PERIOD + thread * 1000),
            thread: threads[thread as usize],
            cpu: Some(Cpu(thread as u32)),
            stack: Default::default(),
            ip: Address(0),
            region,
            address: Address(0x1000 + 8 * thread),
            size: 8,
            direction: Direction::Write,
            sighting: Sighting::Sampled,
            sweeps: false,
            latency: 0,
            supplier: Supplier::Unknown,
        };
        change(thread, round, &mut access);
        access
    };
    let mut recording = Recording::default();
    let mut pass = Import::new(&mut recording, "made up");
    pass.append(MemorySetup { source: MemorySource::Timer, line_size, period: Some(PERIOD), hit_cost: None });
    pass.append(tables);
    pass.append(data);
    pass.append(Accesses { found: (0..4000).map(access).collect(), ..Accesses::default() });
    pass.finish().unwrap();
    recording
}

fn verdicts(line_size: u32, change: impl Fn(u64, u64, &mut Access)) -> Vec<Verdict> {
    let recording = recorded(line_size, change);
    let mut all: Vec<Verdict> = memory(&Profile::new(&recording, &Filter::default()).unwrap())
        .unwrap()
        .lines
        .iter()
        .map(|line| line.verdict)
        .collect();
    all.dedup();
    all
}

fn id<I: stallscope_recording::Id>(index: u64) -> I {
    I::at(index as usize)
}

#[test]
fn the_bytes_and_the_size_of_a_line_decide() {
    assert_eq!(verdicts(64, |_, _, _| {}), FALSE);
    assert_eq!(verdicts(64, |_, _, access| access.size = 16), TRUE);
    assert_eq!(verdicts(64, |_, _, access| access.direction = Direction::Read), []);
    let padded = |thread: u64, _, access: &mut Access| access.address = Address(0x1000 + 64 * thread);
    assert_eq!((verdicts(64, padded), verdicts(128, padded)), (vec![], FALSE.to_vec()));
}

#[test]
fn an_occasional_look_at_the_neighbour_leaves_the_sharing_false() {
    let looks = |thread, round: u64, access: &mut Access| {
        if thread == 1 && round.is_multiple_of(50) {
            (access.address, access.direction) = (Address(0x1000), Direction::Read);
        }
    };
    assert_eq!(verdicts(64, looks), FALSE);
}

#[test]
fn threads_on_one_cpu_or_in_turns_of_any_length_do_not_contend() {
    assert_eq!(verdicts(64, |_, _, access| access.cpu = Some(Cpu(0))), []);
    for turn in [1, 2, 10, 2000] {
        assert_eq!(
            verdicts(64, |thread, round, access| access.time.0 =
                ((round / turn * 2 + thread) * turn + round % turn) * PERIOD),
            [],
            "{turn}"
        );
    }
}

#[test]
fn threads_on_one_cpu_get_a_warning_if_a_second_would_make_them_share_falsely() {
    let warnings = |stride: u64, direction| {
        let recording = recorded(64, |thread, _, access| {
            (access.cpu, access.direction) = (Some(Cpu(0)), direction);
            access.address = Address(0x1000 + stride * thread);
        });
        memory(&Profile::new(&recording, &Filter::default()).unwrap()).unwrap().warnings().concat()
    };
    assert!(warnings(8, Direction::Write).contains("100.0% of the samples are on lines in which"));
    for (stride, direction) in [(0, Direction::Write), (64, Direction::Write), (8, Direction::Read)] {
        assert!(!warnings(stride, direction).contains("on lines in which"));
    }
}

#[test]
fn loads_that_another_core_served_are_contention_whatever_their_timing() {
    let in_turns = |thread: u64, round: u64, access: &mut Access| {
        access.time.0 = (round * 2 + thread) * PERIOD;
        if thread == 1 {
            (access.direction, access.supplier) = (Direction::Read, Supplier::ModifiedPeer);
        }
    };
    assert_eq!(verdicts(64, in_turns), FALSE);
}

#[test]
fn processes_share_a_line_only_through_a_shared_mapping() {
    assert_eq!(verdicts(64, |thread, _, access| access.thread = id(2 * thread)), []);
    let shared = |thread: u64, _, access: &mut Access| {
        (access.thread, access.region) = (id(2 * thread), id(1 + thread));
        access.address.0 += 0x8000 * thread;
    };
    assert_eq!(verdicts(64, shared), FALSE);
}

#[test]
fn a_buffer_is_truly_shared_although_each_thread_is_found_at_one_word_of_its_lines() {
    let buffer = |sweeps| {
        move |_, round: u64, access: &mut Access| {
            (access.address.0, access.sweeps) = (access.address.0 + 64 * (round / 5 % 4), sweeps)
        }
    };
    assert_eq!((verdicts(64, buffer(true)), verdicts(64, buffer(false))), (TRUE.to_vec(), FALSE.to_vec()));
}

#[test]
fn a_line_with_few_of_the_samples_is_left_out() {
    let mostly_elsewhere = |kept: u64| {
        move |thread: u64, round: u64, access: &mut Access| {
            access.address.0 += if round % 500 < kept { 0 } else { 0x100 << thread }
        }
    };
    assert_eq!(
        (verdicts(64, mostly_elsewhere(2)), verdicts(64, mostly_elsewhere(20))),
        (vec![], FALSE.to_vec())
    );
}

#[test]
fn a_line_with_just_enough_samples_is_found_among_thousands_of_cold_ones() {
    let scattered = |thread: u64, round: u64, access: &mut Access| {
        access.address.0 += if round % 400 < 2 { 0 } else { 64 * (2 * round + thread) }
    };
    assert_eq!(verdicts(64, scattered), FALSE);
}

#[test]
fn tasks_that_move_between_threads_share_falsely_and_words_that_all_use_do_not() {
    let moving = |thread: u64, round: u64, access: &mut Access| {
        access.address.0 = 0x1000 + 8 * ((thread + round / 10) % 8)
    };
    assert_eq!(verdicts(64, moving), FALSE);
    let scattered = |thread: u64, round: u64, access: &mut Access| {
        access.address.0 = 0x1000 + 8 * ((2 * round + thread).pow(2) / 7 % 8)
    };
    assert_eq!(verdicts(64, scattered), TRUE);
}

#[test]
fn the_data_of_our_own_layer_is_not_the_programs_fault() {
    assert_eq!(verdicts(64, |_, _, access| access.region = id(3)), []);
}

#[test]
fn many_objects_need_evidence_that_their_threads_use_them_at_once() {
    let judged = |supplier: Supplier, objects_of_second: u64| {
        let recording = recorded(64, |thread, round, access| {
            let object = (round + 7 * thread) % 500 + objects_of_second * thread;
            (access.address.0, access.supplier) = (access.address.0 + 64 * object, supplier);
        });
        let profile = Profile::new(&recording, &Filter::default()).unwrap();
        let memory = memory(&profile).unwrap();
        let objects = memory.lines.iter().map(|line| line.objects.as_ref().map(|it| it.lines_seen));
        (objects.collect::<Vec<_>>(), memory.unjudged.is_some())
    };
    assert_eq!(judged(Supplier::ModifiedPeer, 0), (vec![Some(500)], false));
    assert_eq!(judged(Supplier::Unknown, 0), (vec![], true));
    assert_eq!(judged(Supplier::Unknown, 500), (vec![], false));
}
