//! Records in, and named stacks out, on a fake machine.

use std::sync::{Arc, Mutex};

use stallscope_perf::{FileIdentity, Mmap, Record, Task};
use stallscope_recording::{PassKind, Recording, Sample, Samples, Setup, Sink, StackId, Window, Writer};
use stallscope_types::{Address, Pid, Timestamp};
use tempfile::TempDir;

use crate::fake::{self, FakeMachine, describe, mmap, task};
use crate::naming::Namer;
use crate::{DataMapping, EndedSegment, Options, Stacks};

/// Stacks that are written as a pass would write them.
struct Bench {
    root: TempDir,
    machine: FakeMachine,
    stacks: Stacks,
    namer: Namer,
    samples: Samples,
    sink: Arc<Mutex<Window>>,
    writer: Writer,
    time: u64,
}

impl Bench {
    fn new(options: Options) -> Self {
        let (root, sink) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Window>>::default());
        std::fs::create_dir(root.path().join("tmp")).unwrap();
        let writer = Writer::new(sink.clone(), Setup { kind: PassKind::CPU, ..Setup::default() });
        writer.begin(Timestamp(0));
        let (machine, stacks) = (FakeMachine::new(root.path()), Stacks::new(options));
        Self {
            root,
            machine,
            stacks,
            namer: Namer::default(),
            samples: Samples::default(),
            sink,
            writer,
            time: 0,
        }
    }

    fn follow(&mut self, record: Record<'_>) {
        self.time += 10_000_000;
        self.stacks.follow(&mut self.machine, Timestamp(self.time), &record);
    }

    fn fork(&mut self, parent: Task, child: Task) {
        self.follow(Record::Fork { child, parent, synthetic: false });
    }

    fn sample(&mut self, task: Task, addresses: &[u64]) -> StackId {
        let mut frames = Vec::new();
        let end =
            self.stacks.unwind(&mut self.machine, &fake::sample(task, self.time, addresses), &mut frames);
        let stack = self.stacks.intern(&frames, end).unwrap();
        self.add(task, stack);
        stack
    }

    fn add(&mut self, task: Task, stack: StackId) {
        let time = Timestamp(self.time);
        let (thread, event) = (self.stacks.thread(&mut self.machine, task, time), Default::default());
        self.samples.push(Sample {
            time,
            thread,
            cpu: None,
            event,
            weight: 1,
            stack,
            stands_for: 1,
            counters: &[],
            fields: "",
        });
    }

    fn flush(&mut self, is_last: bool) {
        let mut interned = self.stacks.take_rest(is_last);
        interned.late_names.drain(..).for_each(|(segment, names)| self.writer.write_late(segment, &names));
        self.namer.append(interned, &mut self.writer);
        self.writer.write(&std::mem::take(&mut self.samples));
    }

    fn end_segment(&mut self) -> EndedSegment {
        self.flush(false);
        self.namer.end_segment();
        self.writer.end_segment();
        self.stacks.end_segment()
    }

    /// The recording, and its samples as their thread's name and their stack.
    fn finish(mut self) -> (Recording, Vec<String>) {
        self.flush(true);
        let (recording, mut samples) = (self.sink.read().unwrap(), Vec::new());
        recording.all_passes[0].for_each_sample(|sample| {
            samples.push(format!(
                "{}: {}",
                recording.threads[sample.thread].name,
                describe(&recording, sample.stack)
            ))
        });
        (recording, samples)
    }
}

/// With the process 1, which runs `/app`.
fn running_app() -> Bench {
    let mut bench = Bench::new(Options::default());
    bench.follow(Record::Comm { task: task(1, 1), name: b"app", exec: true });
    bench.follow(mmap(1, 0x1000, "/app"));
    bench
}

#[test]
fn a_child_has_its_parents_mappings_and_name_until_it_execs() {
    let mut bench = running_app();
    bench.fork(task(1, 1), task(2, 2));
    bench.follow(mmap(1, 0x5000, "/later"));
    bench.sample(task(2, 2), &[0x1010, 0x1020]);
    bench.sample(task(2, 2), &[0x5010]);
    bench.follow(Record::Comm { task: task(2, 2), name: b"tool", exec: true });
    bench.follow(mmap(2, 0x1000, "/tool"));
    bench.sample(task(2, 2), &[0x1010]);
    bench.sample(task(1, 1), &[0x5010, 0x1020]);
    assert_eq!(
        bench.finish().1,
        ["app: app+10 app+20", "app: [unknown]+5010 (no-mapping)", "tool: tool+10", "app: later+10 app+20"]
    );
}

#[test]
fn the_same_code_at_other_addresses_is_one_stack_and_a_new_mapping_replaces_an_old_one() {
    let mut bench = running_app();
    bench.follow(mmap(2, 0x7000, "/app"));
    assert_eq!(bench.sample(task(1, 1), &[0x1010, 0x1020]), bench.sample(task(2, 2), &[0x7010, 0x7020]));
    bench.follow(mmap(1, 0x1000, "/plugin"));
    bench.sample(task(1, 1), &[0x1010]);
    assert_eq!(bench.finish().1[2], "app: plugin+10");
}

#[test]
fn a_process_is_read_from_the_machine_only_if_records_may_be_missing() {
    let mut bench = running_app();
    bench.machine.running.insert(Pid(1), vec![(0x3000, "/unheard".into())]);
    bench.sample(task(1, 1), &[0x3010]);
    bench.follow(Record::Lost { count: 1, samples: false });
    bench.sample(task(1, 1), &[0x3010]);
    assert_eq!(bench.finish().1, ["app: [unknown]+3010 (no-mapping)", "app: unheard+10"]);
}

#[test]
fn a_number_that_is_given_out_again_is_another_thread() {
    let mut bench = running_app();
    for _ in 0..2 {
        bench.fork(task(1, 1), task(1, 7));
        bench.sample(task(1, 7), &[0x1010]);
        bench.follow(Record::Exit(task(1, 7)));
    }
    let (recording, _) = bench.finish();
    let generations: Vec<_> =
        recording.threads.values()[1..].iter().map(|thread| thread.key().generation).collect();
    assert_eq!(generations, [0, 1]);
}

#[test]
fn each_segment_states_only_what_it_uses_and_a_stack_can_be_carried_into_the_next() {
    let mut bench = running_app();
    std::fs::write(bench.root.path().join("tmp/perf-1.map"), "9000 100 generated\n").unwrap();
    bench.follow(mmap(1, 0x9000, "//anon"));
    bench.follow(mmap(1, 0x5000, "/once"));
    bench.sample(task(1, 1), &[0x5010, 0x1020]);
    let waiting = bench.sample(task(1, 1), &[0x9010, 0x1020]);
    let (ended, opened) = (bench.end_segment(), bench.machine.files_opened);
    let carried = bench.stacks.carry(&ended, waiting).unwrap();
    assert_eq!(bench.sample(task(1, 1), &[0x9010, 0x1020]), carried);
    bench.add(task(1, 1), carried);
    assert_eq!((bench.stacks.heat().values().len(), bench.machine.files_opened), (2, opened));
    let (recording, samples) = bench.finish();
    assert_eq!(samples[0], "app: once+10 app+20");
    assert_eq!(samples[1..], ["app: generated app+20"; 3]);
    assert_eq!(recording.threads.values().len() - 1, 1);
}

#[test]
fn a_file_without_a_build_id_is_one_module_in_all_segments_until_another_takes_its_path() {
    let mut bench = running_app();
    let map = |inode| {
        let Record::Mmap(mapping) = mmap(1, 0x5000, "/plugin") else { unreachable!() };
        Record::Mmap(Mmap { identity: FileIdentity::Inode { major: 1, minor: 1, inode }, ..mapping })
    };
    for inode in [7, 8] {
        bench.follow(map(inode));
        for _ in 0..3 {
            bench.sample(task(1, 1), &[0x5010, 0x1020]);
            bench.sample(task(1, 1), &[0x7010]);
            bench.end_segment();
        }
    }
    let (recording, samples) = bench.finish();
    assert_eq!(samples, ["app: plugin+10 app+20", "app: [unknown]+7010 (no-mapping)"].repeat(6));
    let modules: Vec<_> = recording.modules.values()[1..].iter().map(|module| module.name()).collect();
    assert_eq!(modules, ["plugin", "app", "[unknown]", "plugin"]);
    assert_eq!([recording.frames.values().len() - 1, recording.stacks.values().len() - 1], [4, 4]);
}

#[test]
fn names_that_a_runtime_publishes_late_reach_earlier_segments_and_carried_stacks() {
    let mut bench = running_app();
    bench.follow(mmap(1, 0x9000, "//anon"));
    let map = bench.root.path().join("tmp/perf-1.map");
    std::fs::write(&map, "").unwrap();
    let mut waiting = bench.sample(task(1, 1), &[0x9010]);
    for _ in 0..20 {
        let ended = bench.end_segment();
        waiting = bench.stacks.carry(&ended, waiting).unwrap();
    }
    bench.add(task(1, 1), waiting);
    bench.sample(task(1, 1), &[0x9020]);
    bench.sample(task(1, 1), &[0x9800]);
    bench.follow(Record::Exit(task(1, 1)));
    std::fs::write(&map, "9000 100 generated\n").unwrap();
    assert_eq!(bench.finish().1, ["app: generated", "app: generated", "app: generated", "app: [jit]+9800"]);
}

#[test]
fn a_segment_is_full_after_many_different_stacks() {
    let (mut bench, mut samples) = (running_app(), 0);
    while !bench.stacks.is_segment_full() {
        let addresses: Vec<u64> = [0x1000; 999].into_iter().chain([0x1000 + samples]).collect();
        bench.sample(task(1, 1), &addresses);
        samples += 1;
    }
    bench.end_segment();
    assert_eq!((samples, bench.stacks.is_segment_full()), (400, false));
}

#[test]
fn mappings_of_data_are_inherited_and_tell_nothing_from_not_known() {
    let mut bench = Bench::new(Options { data_mappings: true, ..Options::default() });
    bench.follow(Record::Comm { task: task(1, 1), name: b"app", exec: true });
    bench.follow(mmap(1, 0x1000, "[heap]"));
    bench.fork(task(1, 1), task(2, 2));
    let mut at = |pid, address| bench.stacks.data_mapping_at(Pid(pid), Address(address));
    assert!(matches!(at(2, 0x1008), DataMapping::Mapped(_, mapped) if mapped.path.as_os_str() == "[heap]"));
    assert!(matches!((at(2, 0x8000), at(3, 0x1008)), (DataMapping::Unmapped, DataMapping::Unknown)));
}
