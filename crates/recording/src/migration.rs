//! Stating what earlier formats left to be guessed. Earlier versions of single payloads are upgraded beside their types.

use crate::gpu::Gpu;
use crate::model::{Event, Unit};
use crate::pass::Pass;
use crate::run::{Exit, Extent, Run};
use crate::sched::Sched;
use crate::setup::{Note, Origin, PassKind, Setup};

/// Before format 4, a pass was known only by what it holds.
pub(crate) fn kind(pass: &Pass) -> PassKind {
    match () {
        () if pass.trace.is_some() => PassKind::TRACE,
        () if pass.has::<Sched>() => PassKind::SCHED,
        () if pass.has::<Gpu>() => PassKind::GPU,
        () if pass.memory.is_some() && pass.setup.origin == Origin::Stallscope => PassKind::MEMORY,
        () => PassKind::CPU,
    }
}

/// Format 1 had no unit for cycles.
pub(crate) fn mark_cycles(event: &mut Event) {
    let name = event.name.split([':', '#']).next().unwrap_or_default();
    let name = name.split(['/', ',']).nth(1).unwrap_or(name);
    if event.unit == Unit::Count && ["cycles", "cpu-cycles", "cpu_cycles", "ref-cycles"].contains(&name) {
        event.unit = Unit::Cycles;
    }
}

/// Format 1 told of a launched command only by the wording of its target, and of a note if it failed.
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
        let unit = |name: &str| {
            let mut event = Event { name: name.into(), ..Recording::default().events.values()[0] };
            mark_cycles(&mut event);
            event.unit
        };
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
