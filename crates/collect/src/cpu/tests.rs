//! Records in, and samples out, on a fake machine.

use std::fs;

use stallscope_perf::tracepoint::Field;
use stallscope_perf::{Record, Switch, UserStack};
use stallscope_recording::{Append, Event, Import, Rate, Recording, Unit};
use stallscope_stacks::Stacks;
use stallscope_stacks::fake::{FakeMachine, describe, mmap, sample, task};
use stallscope_stacks::naming::Namer;
use stallscope_types::{Pid, Timestamp};
use tempfile::TempDir;

use super::blocked::BlockedThreadPoller;
use super::*;

/// The index of the event that samples switches. Those before it are cycles on two kinds of core.
const SWITCHES: usize = 2;

struct FakeEvents;

impl EventInfo for FakeEvents {
    fn event(&self, index: usize) -> Option<Event> {
        let (name, rate) = ("cycles".to_owned(), Rate::Frequency(1000));
        (index < SWITCHES).then_some(Event {
            name,
            unit: Unit::Cycles,
            rate,
            user_only: false,
            has_stacks: true,
            stack_bytes: 0,
        })
    }

    fn tracepoint_fields(&self, _: usize) -> &[Field] {
        &[]
    }

    fn counter(&self, _: u64) -> Option<CounterRole> {
        None
    }
}

/// The process 1, which runs `/app`.
struct Bench {
    root: TempDir,
    machine: FakeMachine,
    stacks: Stacks,
    samples: CpuSamples,
}

impl Bench {
    fn new(switches: Option<usize>) -> Self {
        let (root, mut stacks, mut samples) =
            (tempfile::tempdir().unwrap(), Stacks::default(), CpuSamples::default());
        samples.off_cpu = Some(OffCpu::new(&mut stacks, switches, 1000, 0));
        let mut bench = Self { machine: FakeMachine::new(root.path()), root, stacks, samples };
        bench.handle(0, mmap(1, 0x1000, "/app"));
        bench
    }

    fn handle(&mut self, time: u64, record: Record<'_>) {
        self.samples.handle(&mut self.stacks, &mut self.machine, &FakeEvents, (Timestamp(time), &record));
        self.stacks.follow(&mut self.machine, Timestamp(time), &record);
    }

    /// The thread `tid` leaves its CPU at `address`.
    fn leave(&mut self, time: u64, tid: u32, address: u64, direction: Switch) {
        let mut sample = sample(task(1, tid), time, &[address]);
        (sample.event, sample.stack) = (SWITCHES, Some(UserStack::of(&[0; 8])));
        self.handle(time, Record::Sample(sample));
        self.switch(time, tid, direction);
    }

    fn switch(&mut self, time: u64, tid: u32, direction: Switch) {
        self.handle(time, Record::Switch { task: task(1, tid), cpu: None, direction });
    }

    /// The samples of the segment so far, each as its event, thread, time, weight and stack.
    fn take(&mut self) -> Vec<String> {
        let (mut recording, mut samples) = (Recording::default(), Vec::new());
        let mut pass = Import::new(&mut recording, "fake");
        Namer::default().append(self.stacks.take_rest(false), &mut pass);
        pass.append(self.samples.take());
        pass.finish().unwrap();
        recording.all_passes[0].for_each_sample(|sample| {
            let (event, tid) = (&recording.events[sample.event].name, recording.threads[sample.thread].tid);
            let stack = describe(&recording, sample.stack);
            samples.push(format!("{event} {tid} {}+{} {stack}", sample.time.0, sample.weight));
        });
        samples
    }
}

#[test]
fn a_sample_weighs_its_period_and_events_of_one_name_are_one() {
    let mut bench = Bench::new(None);
    for (event, period) in [(0, 30), (1, 50)] {
        let mut sample = sample(task(1, 1), 7, &[0x1010, 0x1020]);
        (sample.event, sample.period) = (event, period);
        bench.handle(7, Record::Sample(sample));
    }
    let mut id = |index| bench.samples.event(&mut bench.stacks, &FakeEvents, index).unwrap();
    assert_eq!(id(0), id(1));
    assert_eq!(bench.take(), ["cycles 1 7+30 app+10 app+20", "cycles 1 7+50 app+10 app+20"]);
}

#[test]
fn a_wait_lasts_from_switch_to_switch_and_a_preemption_is_another_event() {
    let mut bench = Bench::new(Some(SWITCHES));
    bench.leave(100, 1, 0x1010, Switch::Blocked);
    bench.leave(110, 2, 0x1020, Switch::Preempted);
    bench.switch(150, 2, Switch::In);
    bench.samples.cut_waits(Timestamp(200));
    bench.switch(260, 1, Switch::In);
    bench.samples.cut_waits(Timestamp(300));
    assert_eq!(
        bench.take(),
        ["preempted 2 110+40 app+20", "off-cpu 1 100+100 app+10", "off-cpu 1 200+60 app+10"]
    );
}

#[test]
fn a_wait_whose_end_may_have_been_lost_counts_no_further() {
    let mut bench = Bench::new(Some(SWITCHES));
    bench.leave(100, 1, 0x1010, Switch::Blocked);
    bench.samples.cut_waits(Timestamp(200));
    bench.handle(250, Record::Lost { count: 1, samples: true });
    bench.samples.cut_waits(Timestamp(900));
    assert_eq!(bench.take(), ["off-cpu 1 100+100 app+10"]);
}

#[test]
fn a_wait_goes_on_in_the_next_segment() {
    let mut bench = Bench::new(Some(SWITCHES));
    bench.leave(50, 3, 0x1030, Switch::Blocked);
    bench.switch(60, 3, Switch::In);
    bench.leave(100, 2, 0x1010, Switch::Blocked);
    bench.samples.cut_waits(Timestamp(200));
    assert_eq!(bench.take()[1], "off-cpu 2 100+100 app+10");
    let ended = bench.stacks.end_segment();
    bench.samples.off_cpu.as_mut().unwrap().carry(&mut bench.stacks, &mut bench.machine, &ended);
    bench.switch(500, 2, Switch::In);
    assert_eq!(bench.take(), ["off-cpu 2 200+300 app+10"]);
}

#[test]
fn a_polled_thread_waits_in_one_place_until_it_has_run() {
    let (mut bench, mut poller) = (Bench::new(None), BlockedThreadPoller::new(64, false));
    let process = bench.root.path().join("proc/1");
    fs::create_dir_all(process.join("task/1")).unwrap();
    fs::write(process.join("mem"), [0; 256]).unwrap();
    std::os::unix::fs::symlink("mem", process.join("exe")).unwrap();
    // Where it stands would show at the second poll too, if that were read although it has not run.
    for (times_run, place) in
        [(1, "7 0x80 0x1010"), (1, "7 0x80 0x1090"), (2, "7 0x80 0x1020"), (3, "running")]
    {
        fs::write(process.join("task/1/schedstat"), format!("5 5 {times_run}")).unwrap();
        fs::write(process.join("task/1/syscall"), place).unwrap();
        assert!(poller.poll(
            &mut bench.stacks,
            &mut bench.machine,
            bench.samples.waits().unwrap(),
            &[Pid(1)]
        ));
    }
    bench.samples.cut_waits(Timestamp::MAX);
    let places: Vec<_> =
        bench.take().iter().map(|sample| sample.split(' ').nth(3).unwrap().to_owned()).collect();
    assert_eq!(places, ["app+10", "app+20"]);
}
