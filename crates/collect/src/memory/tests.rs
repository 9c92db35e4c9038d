//! Samples of hardware in, and accesses out, on a fake machine.

use stallscope_perf::spe::Operation;
use stallscope_perf::{MemoryAccess, Mode, Record};
use stallscope_recording::{Accesses, GapKind, Import, MemorySetup, MemorySource, Recording};
use stallscope_stacks::Stacks;
use stallscope_stacks::fake::{FakeMachine, describe, mmap, sample, task};
use stallscope_stacks::naming::Namer;
use stallscope_types::{Address, Cpu, Direction, Supplier, Tid, Timestamp};

use super::*;

/// The process 1, which runs `/app` and has a heap.
struct Bench {
    machine: FakeMachine,
    stacks: Stacks,
    accesses: AccessCollector,
}

fn store(address: u64) -> Option<MemoryAccess> {
    Some(MemoryAccess {
        address: Address(address),
        direction: Direction::Write,
        latency: 9,
        supplier: Supplier::Unknown,
    })
}

impl Bench {
    fn new(source: MemorySource) -> Self {
        let setup = MemorySetup { source, line_size: 64, period: None, hit_cost: None };
        let mut bench = Self {
            machine: FakeMachine::new("/nonexistent".as_ref()),
            stacks: Stacks::new(AccessCollector::stack_options(setup)),
            accesses: AccessCollector::new(setup, HotCode::default()),
        };
        bench.handle(1, Record::Comm { task: task(1, 1), name: b"app", exec: true });
        bench.handle(1, mmap(1, 0x1000, "/app"));
        bench.handle(1, mmap(1, 0x8000, "[heap]"));
        bench
    }

    fn handle(&mut self, time: u64, record: Record<'_>) {
        self.accesses.handle(&mut self.stacks, &mut self.machine, Timestamp(time), &record);
        self.stacks.follow(&mut self.machine, Timestamp(time), &record);
    }

    fn sample(&mut self, tid: u32, mode: Mode, memory: Option<MemoryAccess>) {
        let mut sample = sample(task(1, tid), 5, &[0x1010, 0x1020]);
        (sample.mode, sample.memory) = (mode, memory);
        self.handle(5, Record::Sample(sample));
    }

    /// Ends the segment. Gives its accesses, then its samples that have none, and then its gaps.
    fn end_segment(&mut self) -> Vec<String> {
        let (mut recording, collected) = (Recording::default(), self.accesses.take(&self.stacks, true));
        let mut pass = Import::new(&mut recording, "fake");
        Namer::default().append(self.stacks.take_rest(false), &mut pass);
        collected.append(&mut pass, None);
        pass.finish().unwrap();
        self.stacks.end_segment();
        let pass = &recording.all_passes[0];
        let Accesses { found, unresolved, .. } = pass.stream().next().unwrap();
        let found = found.iter().map(|access| {
            let (tid, region) =
                (recording.threads[access.thread].tid, &recording.regions[access.region].mapping);
            format!("{tid} {:x} in {region} by {}", access.address.0, describe(&recording, access.stack))
        });
        let lost = pass
            .gaps
            .iter()
            .filter(|gap| gap.kind == GapKind::LostSamples)
            .map(|gap| format!("{} lost", gap.count));
        found.chain(unresolved.iter().map(|sample| sample.reason.code().to_owned())).chain(lost).collect()
    }
}

#[test]
fn every_sample_gives_an_access_or_the_reason_why_not() {
    let mut bench = Bench::new(MemorySource::Pebs);
    bench.sample(1, Mode::User, store(0x8040));
    bench.sample(1, Mode::Kernel, store(0x8040));
    bench.sample(1, Mode::User, None);
    bench.sample(1, Mode::User, store(0xdead_0000));
    assert_eq!(
        bench.end_segment(),
        ["1 8040 in [heap] by app+10 app+20", "in-kernel", "no-access", "unknown-path"]
    );
}

#[test]
fn each_segment_has_its_own_regions_and_threads() {
    let mut bench = Bench::new(MemorySource::Pebs);
    bench.sample(1, Mode::User, store(0x1800));
    bench.sample(2, Mode::User, store(0x8040));
    bench.end_segment();
    bench.sample(2, Mode::User, store(0x8048));
    assert_eq!(bench.end_segment(), ["2 8048 in [heap] by app+10 app+20"]);
}

#[test]
fn a_traced_operation_belongs_to_whoever_had_its_cpu_even_after_that_has_exited() {
    let mut bench = Bench::new(MemorySource::Spe);
    let operation = |cpu| {
        Record::Operation(Operation {
            cpu: Some(Cpu(cpu)),
            tid: None,
            mode: Mode::User,
            ip: Address(0x1010),
            memory: store(0x8040),
        })
    };
    bench.handle(10, Record::Runs(task(1, 1), Cpu(0)));
    bench.handle(20, Record::Runs(task(7, 7), Cpu(0)));
    bench.handle(30, Record::Exit(task(1, 1)));
    bench.handle(15, operation(0));
    bench.handle(15, operation(1));
    assert_eq!(bench.end_segment(), ["1 8040 in [heap] by app+10 (not-recorded)", "1 lost"]);
}

#[test]
fn watchpoints_go_to_each_half_of_the_hottest_line_in_the_threads_that_were_seen_there() {
    let mut bench = Bench::new(MemorySource::Pebs);
    assert!(bench.accesses.next_watch(Timestamp(1)).is_none());
    for (tid, address, samples) in [(2, 0x8048, 10), (3, 0x8078, 10), (4, 0x8100, 6)] {
        (0..samples).for_each(|_| bench.sample(tid, Mode::User, store(address)));
    }
    for first in [0x8040, 0x8060] {
        let plan = bench.accesses.next_watch(Timestamp(1)).unwrap();
        assert_eq!(
            (plan.threads, plan.addresses[0], plan.addresses.len()),
            (vec![Tid(2), Tid(3)], Address(first), 4)
        );
    }
}
