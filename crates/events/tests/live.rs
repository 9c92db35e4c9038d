//! The library on the running kernel. The tests take turns, since one counts the process's descriptors.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stallscope_events::sched::{Event, Events};
use stallscope_events::{Counters, ErrorKind, Record, Sampler, Target, Tracepoint};
use tokio_stream::StreamExt;

const RENAMES: u64 = 2000;

/// `None` if the test must be skipped.
fn turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    if !rustix::process::geteuid().is_root() {
        assert!(std::env::var_os("CI").is_none(), "this test may not be skipped in CI: it needs root");
        writeln!(std::io::stderr(), "skipped {}: it needs root", std::thread::current().name()?).ok()?;
        return None;
    }
    Some(TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// Makes a system call that a tracepoint reports, and that does nothing else.
fn rename() {
    rustix::thread::set_name(c"renamed").unwrap();
}

#[test]
fn each_target_counts_its_own_events_and_no_others() {
    let Some(_turn) = turn() else { return };
    let targets = [Target::ThisThread, Target::Thread(own_tid()), Target::Process(std::process::id())];
    for (target, expected) in targets.iter().zip([3, 3, 8]) {
        let mut counters = Counters::open("{task-clock,task:task_rename}", target).unwrap();
        rename();
        let work = || {
            (0..3).for_each(|_| rename());
            std::thread::spawn(|| (0..5).for_each(|_| rename())).join().unwrap();
        };
        for round in 0..2 {
            let ((), counts) = counters.measure(work).unwrap();
            assert_eq!(
                (counts[1].event(), counts[1].value(), counts[1].running()),
                ("task:task_rename", Some(expected), 1.0),
                "{target:?} {round} {counts:?}"
            );
        }
        assert_eq!(counters.read().unwrap()[1].value(), Some(2 * expected));
    }
    let clock = |target| {
        Counters::open("cpu-clock", &target)
            .unwrap()
            .measure(|| std::thread::sleep(Duration::from_millis(50)))
            .unwrap()
            .1[0]
            .value()
    };
    assert!(clock(Target::Cpu(0)) >= Some(50_000_000) && clock(Target::ThisThread) < Some(25_000_000));
}

#[test]
fn mistakes_have_their_kinds() {
    let Some(_turn) = turn() else { return };
    let kind = |events, target| Counters::open(events, &target).unwrap_err().kind();
    assert_eq!(kind("cylces", Target::ThisThread), ErrorKind::InvalidInput);
    for target in [
        Target::Process(0),
        Target::Process(1 << 30),
        Target::Thread(u32::MAX),
        Target::Cpu(99_999),
        Target::Cgroup("/no/such".into()),
    ] {
        assert_eq!(kind("task-clock", target), ErrorKind::NoSuchTarget);
    }
    assert!(Sampler::builder("cpu-clock").buffer_size(usize::MAX).open(&Target::ThisThread).is_err());
    let switch = Tracepoint::find("sched:sched_switch").unwrap();
    assert!(switch.number::<u32>("prev_comm").unwrap_err().to_string().contains("`bytes`"));
    assert!(switch.bytes("pid").unwrap_err().to_string().contains("prev_pid"));
    assert!(Tracepoint::find("sched:sched_swich").unwrap_err().to_string().contains("did you mean"));
}

#[test]
fn samples_have_typed_fields_and_with_the_lost_ones_add_up() {
    let Some(_turn) = turn() else { return };
    let point = Tracepoint::find("task:task_rename").unwrap();
    let (adjustment, name) = (point.number::<i16>("oom_score_adj").unwrap(), point.bytes("newcomm").unwrap());
    let expected: i16 = fs::read_to_string("/proc/self/oom_score_adj").unwrap().trim().parse().unwrap();
    let mut sampler = Sampler::builder(point.name())
        .buffer_size(16 << 10)
        .call_chains(true)
        .open(&Target::ThisThread)
        .unwrap();
    sampler.start().unwrap();
    let (mut samples, mut lost, mut time) = (0, 0, Duration::ZERO);
    for _ in 0..2 {
        (0..RENAMES).for_each(|_| rename());
        while let Some(record) = sampler.next_record(Duration::from_millis(50)).unwrap() {
            match record {
                Record::Sample(sample) => {
                    assert_eq!(
                        (sample.tid(), adjustment.get(&sample), name.text(&sample)),
                        (Some(own_tid()), Some(expected), Some("renamed".as_ref()))
                    );
                    assert!(
                        std::mem::replace(&mut time, sample.time()) <= sample.time()
                            && sample.call_chain().count() > 1
                    );
                    samples += 1;
                }
                Record::Lost { count, .. } => lost += count,
                other => panic!("{other:?}"),
            }
        }
    }
    assert!(samples > 0 && lost > 0 && samples + lost == 2 * RENAMES, "{samples} {lost}");
}

#[test]
fn ten_thousand_objects_leave_no_descriptor_mapping_or_thread() {
    let Some(_turn) = turn() else { return };
    let held = || {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten().filter(|task| {
            fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.contains("events"))
        });
        (
            descriptors,
            fs::read_to_string("/proc/self/maps").unwrap().matches("perf_event").count(),
            threads.count(),
        )
    };
    // A stream that another test has dropped may still be closing its events.
    while held().2 > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let before = held();
    for round in 0..5000 {
        let counters = Counters::open("{task-clock,page-faults}", &Target::ThisThread).unwrap();
        let mut sampler = Sampler::builder("cpu-clock").buffer_size(4096).open(&Target::ThisThread).unwrap();
        sampler.start().unwrap();
        assert!(Sampler::builder("cpu-clock").buffer_size(4096).open(&Target::Thread(1 << 30)).is_err());
        let events = (round % 1000 == 0).then(|| Events::of_machine().unwrap());
        assert!(round > 0 || held().1 > before.1);
        drop((counters, sampler, events));
    }
    assert_eq!(held(), before);
}

#[test]
fn a_cgroups_stream_has_its_wake_ups_from_outside_and_no_unrelated_tasks() {
    let Some(_turn) = turn() else { return };
    let mount = String::from_utf8(
        Command::new("findmnt").args(["-no", "TARGET", "-t", "cgroup2"]).output().unwrap().stdout,
    )
    .unwrap();
    let path = format!("/stallscope-events-test-{}", std::process::id());
    let directory = format!("{}{path}", mount.lines().next().unwrap());
    fs::create_dir(&directory).unwrap();
    let mut sleeper = Command::new("sleep").arg("100").spawn().unwrap();
    fs::write(format!("{directory}/cgroup.procs"), sleeper.id().to_string()).unwrap();
    let mut events = Events::of_cgroup(&directory).unwrap();
    let script = format!("echo $$ > {directory}/cgroup.procs; while read line; do :; done; /bin/true; exit");
    let mut shell = Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
    for _ in 0..20 {
        let state = || fs::read_to_string(format!("/proc/{}/wchan", shell.id())).unwrap();
        while !state().contains("pipe") {
            std::thread::sleep(Duration::from_millis(1));
        }
        writeln!(shell.stdin.as_mut().unwrap()).unwrap();
    }
    shell.wait().unwrap();
    sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
    events.stop();
    let all: Vec<Event> = events.by_ref().map(Result::unwrap).collect();
    assert!(events.is_finished());
    fs::remove_dir(&directory).unwrap();

    let is_member = |task: &stallscope_events::sched::Task| task.cgroup() == Some(path.as_ref());
    let (mut wake_ups, mut children, mut exits) = (0, Vec::new(), Vec::new());
    for event in &all {
        match event {
            Event::Switch { from, to, .. } => assert!(is_member(from) || is_member(to)),
            Event::Wakeup { task, .. } => wake_ups += u32::from(task.pid() == Some(shell.id())),
            Event::Fork { child, .. } => children.extend(child.pid().filter(|_| is_member(child))),
            Event::Exit { task, .. } => exits.push((task.tid(), task.name().to_str().unwrap())),
            Event::Migrate { task, .. } => assert!(is_member(task)),
            other => panic!("{other:?}"),
        }
    }
    assert!(wake_ups >= 20 && all.is_sorted_by_key(Event::time), "{all:?}");
    assert_eq!(exits, [(*children.last().unwrap(), "true"), (shell.id(), "sh"), (sleeper.id(), "sleep")]);
}

#[test]
fn a_slow_consumer_is_told_how_much_it_lost() {
    let Some(_turn) = turn() else { return };
    const NAPS: u64 = 40_000;
    let events = Events::of_machine().unwrap();
    rustix::thread::set_current_timer_slack(std::num::NonZero::new(1)).unwrap();
    (0..NAPS).for_each(|_| std::thread::sleep(Duration::from_micros(20)));
    std::thread::sleep(Duration::from_millis(100));
    let mut accounted = (0, 0);
    for event in events.take(70_000).map(Result::unwrap) {
        accounted.0 += 1;
        if let Event::Lost { count, .. } = event {
            accounted.1 += count;
            if accounted.0 > 65_536 {
                break;
            }
        }
    }
    // Each nap is a switch away, a wake-up and a switch back, but for the few that end before they begin.
    assert!(accounted.1 > 0 && accounted.0 + accounted.1 > 5 * NAPS / 2, "{accounted:?}");
}

#[test]
fn a_stream_whose_waits_are_cancelled_misses_nothing() {
    let Some(_turn) = turn() else { return };
    let mut events = Events::of_machine().unwrap().into_stream();
    let maker = std::thread::spawn(|| {
        (0..50).for_each(|_| {
            std::thread::spawn(|| std::thread::sleep(Duration::from_millis(4))).join().unwrap()
        });
        own_tid()
    });
    let (mut parents, mut cancelled, mut ended) = (Vec::new(), 0, None);
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        while ended.is_none_or(|ended: Instant| ended.elapsed() < Duration::from_millis(500)) {
            match tokio::time::timeout(Duration::from_micros(10), events.next()).await {
                Ok(Some(Ok(Event::Fork { parent, .. }))) => parents.push(parent.tid()),
                Ok(event) => assert!(event.is_some_and(|event| event.is_ok())),
                Err(_) => cancelled += 1,
            }
            ended = ended.or(maker.is_finished().then(Instant::now));
        }
    });
    let maker = maker.join().unwrap();
    assert!(
        cancelled > 0 && parents.iter().filter(|parent| **parent == maker).count() == 50,
        "{cancelled} {parents:?}"
    );
}
