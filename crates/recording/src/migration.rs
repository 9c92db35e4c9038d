//! Reading the chunks of earlier formats, and stating what format 1 left to be guessed.

use serde::Deserialize;
use stallscope_types::{Pid, Tid, Timestamp};

use crate::chunk::{self, Chunk};
use crate::table::Appended;
use crate::{
    Birth, Event, EventId, Exit, Extent, Frame, FrameId, Module, ModuleId, Names, Note, Origin, Party, Run,
    Samples, Sched, SchedSource, SchedTask, Setup, Stack, StackId, Tables, Thread, ThreadId, Times, Unit,
    Waits,
};

/// A thread before format 3.
#[derive(Deserialize)]
struct OldThread(Pid, Tid, String, String);

#[derive(Deserialize)]
struct OldTables {
    events: Appended<EventId, Event>,
    threads: Appended<ThreadId, OldThread>,
    modules: Appended<ModuleId, Module>,
    frames: Appended<FrameId, Frame>,
    stacks: Appended<StackId, Stack>,
}

fn thread(OldThread(pid, tid, name, process_name): OldThread) -> Thread {
    Thread { pid, tid, name, process_name, ..Thread::default() }
}

pub(crate) fn tables(chunk: &Chunk<'_>) -> Option<Tables> {
    if chunk.version > 1 {
        return chunk::unpack(chunk.payload);
    }
    let OldTables { events, threads, modules, frames, stacks } = chunk::unpack(chunk.payload)?;
    Some(Tables { events, threads: threads.map(thread), modules, frames, stacks, ..Tables::default() })
}

pub(crate) fn times(chunk: &Chunk<'_>) -> Option<Times<Thread>> {
    if chunk.version > 1 {
        return chunk::unpack(chunk.payload);
    }
    let Times { from, to, busy, steal, threads } = chunk::unpack(chunk.payload)?;
    Some(Times {
        from,
        to,
        busy,
        steal,
        threads: threads.into_iter().map(|(old, spent)| (thread(old), spent)).collect(),
    })
}

/// A party to waits for a CPU before format 3: its cgroup, its process and its thread.
#[derive(Deserialize)]
struct OldParty(Vec<u8>, Option<(Tid, String)>, Option<(Tid, String)>);

#[derive(Deserialize)]
struct OldSched {
    source: SchedSource,
    from: Timestamp,
    to: Timestamp,
    is_throttling_estimated: bool,
    lost: u64,
    parties: Vec<(OldParty, Option<Waits>)>,
}

/// The payload of `chunk` in the latest version.
pub(crate) fn sched(chunk: &Chunk<'_>) -> Option<Box<[u8]>> {
    if chunk.version > 1 {
        return Some(chunk.payload.into());
    }
    let OldSched { source, from, to, is_throttling_estimated, lost, parties } = chunk::unpack(chunk.payload)?;
    let task = |(tid, name)| SchedTask { tid, name, birth: Birth::default() };
    let party = |(OldParty(cgroup, process, thread), waits)| {
        (Party { cgroup, process: process.map(task), thread: thread.map(task) }, waits)
    };
    let parties = parties.into_iter().map(party).collect();
    chunk::pack(&Sched { source, from, to, is_throttling_estimated, lost, parties }).ok().map(Vec::into)
}

/// Format 3 added definitions and declarations.
pub(crate) fn names(payload: &[u8]) -> Option<Names> {
    chunk::unpack_extended(payload, 2)
}

/// Format 3 added the fields of tracepoints.
pub(crate) fn samples(payload: &[u8]) -> Option<Samples> {
    chunk::unpack_extended(payload, 1)
}

/// Version 1 had no unit for cycles.
pub(crate) fn event(event: &Event) -> Event {
    let name = event.name.split([':', '#']).next().unwrap_or_default();
    let name = name.split(['/', ',']).nth(1).unwrap_or(name);
    let is_cycles =
        event.unit == Unit::Count && ["cycles", "cpu-cycles", "cpu_cycles", "ref-cycles"].contains(&name);
    Event { unit: if is_cycles { Unit::Cycles } else { event.unit }, ..event.clone() }
}

/// Version 1 told of a launched command only by the wording of its target, and of a note if it failed.
pub(crate) fn run(setup: &Setup, exit: Option<Exit>) -> Option<Run> {
    let target = &setup.target;
    let is_attached = target.contains(" (pid ") || target.starts_with("cgroup ") || target == "all processes";
    (setup.origin == Origin::Stallscope && !is_attached).then_some(Run {
        extent: Extent::Whole,
        exit,
        ..Run::default()
    })
}

/// The failure of a command that `note` tells of.
pub(crate) fn exit(note: &Note) -> Option<Exit> {
    let Note::Remark(text) = note else { return None };
    let number = |start: &str| text.strip_prefix(start)?.strip_suffix('.')?.parse().ok();
    (number("The command exited with status ").map(Exit::Status))
        .or_else(|| number("The command was killed by signal ").map(Exit::Signal))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recording;

    #[test]
    fn only_the_cycles_of_a_running_core_are_a_clock() {
        let unit =
            |name: &str| event(&Event { name: name.into(), ..Recording::default().events.values()[0] }).unit;
        assert_eq!(["cycles", "cycles:upp", "cycles#2", "cpu_core/cycles/u"].map(unit), [Unit::Cycles; 4]);
        assert_eq!(["stalled-cycles-frontend", "bus-cycles", "cpu/mem-loads/"].map(unit), [Unit::Count; 3]);
    }

    #[test]
    fn a_launched_command_is_a_whole_run_with_the_failure_that_was_noted() {
        let of = |target: &str, note: &str| {
            run(&Setup { target: target.into(), ..Setup::default() }, exit(&Note::Remark(note.into())))
                .map(|run| run.exit)
        };
        assert_eq!(of("./app", "The command was killed by signal 11."), Some(Some(Exit::Signal(11))));
        assert_eq!(of("./app", "Kernel frames are missing."), Some(None));
        assert_eq!([of("redis (pid 7)", ""), of("cgroup /a", ""), of("all processes", "")], [None; 3]);
    }
}
