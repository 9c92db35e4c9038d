//! The order of calls that passes see, with passes that measure nothing.

use std::cell::{Cell, RefCell};
use std::io;
use std::process::{Child, Command};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{
    Exit, Extent, Note, PassKind, ReadError, Recording, Sink, Window, WriteError, Writer,
};
use stallscope_types::Timestamp;

use crate::console::Silent;
use crate::*;

type Calls = Rc<RefCell<Vec<String>>>;

struct Fake {
    name: &'static str,
    schedule: Schedule,
    calls: Calls,
    /// The call that fails.
    fails_in: &'static str,
}

impl Fake {
    fn call(&self, what: &str) -> anyhow::Result<()> {
        self.calls.borrow_mut().push(format!("{what} {}", self.name));
        anyhow::ensure!(what != self.fails_in, "{what} failed");
        Ok(())
    }
}

impl Pass for Fake {
    fn needs(&self, _: &Context) -> Needs {
        let kind = if self.schedule == Schedule::Together { PassKind::CPU } else { PassKind::TRACE };
        Needs { kind, schedule: self.schedule, locks_memory: true }
    }

    fn prepare(&mut self, context: &Context) -> anyhow::Result<()> {
        context.note(Note::Remark(format!("{} may lock {}", self.name, context.locked_share)));
        self.call("prepare")
    }

    fn before_exec(&mut self, _: &Context, command: &mut Command, spawn: Spawn<'_>) -> io::Result<Child> {
        self.call("exec").unwrap();
        spawn(command)
    }

    fn should_run_after(&mut self, _: &Context, earlier: &Earlier<'_>) -> anyhow::Result<bool> {
        self.call(&format!("{:?}/{}", earlier.ending, earlier.recording()?.all_passes.len()))?;
        Ok(earlier.ending == Ending::TimeUp)
    }

    fn start(&mut self, _: &Context, writer: Writer) -> anyhow::Result<()> {
        writer.begin(Timestamp(1));
        self.call("start")
    }

    fn status(&self) -> Status {
        Status { has_failed: self.fails_in == "status", ..Status::default() }
    }

    fn stop(&mut self, _: &Context) -> anyhow::Result<()> {
        self.call("stop")
    }

    fn close(&mut self, _: &Context) -> anyhow::Result<()> {
        self.call("close")
    }
}

const AFTERWARDS: Schedule = Schedule::Afterwards(Duration::ZERO);

/// A session on `command`, or for a moment on the whole machine.
fn prepare(
    command: &[&str],
    passes: &[(&'static str, Schedule, &'static str)],
) -> (anyhow::Result<Session>, Calls) {
    let calls = Calls::default();
    let options = Options {
        target: if command.is_empty() { Target::Everything } else { Target::Launched },
        command: command.iter().map(Into::into).collect(),
        duration: command.is_empty().then_some(Duration::from_millis(1)),
        interval: Duration::from_secs(1),
        console: &Silent,
        is_quiet: false,
    };
    let fake =
        |&(name, schedule, fails_in)| Box::new(Fake { name, schedule, calls: calls.clone(), fails_in }) as _;
    (Session::prepare(Host::system(), options, passes.iter().map(fake).collect()), calls)
}

fn window() -> Arc<Mutex<Window>> {
    Arc::default()
}

#[test]
fn all_passes_are_prepared_before_any_starts_and_then_run_by_their_schedules() {
    let passes = [
        ("last", Schedule::Last, ""),
        ("a", Schedule::Together, ""),
        ("after", AFTERWARDS, ""),
        ("never", Schedule::Never, ""),
        ("b", Schedule::Together, ""),
    ];
    let ((session, calls), sink) = (prepare(&[], &passes), window());
    let mut session = session.unwrap();
    session.start(sink.clone()).unwrap();
    assert_eq!(session.run(&|| false).unwrap().kinds.len(), 4);
    assert_eq!(
        calls.borrow().join(", "),
        "prepare last, prepare a, prepare after, prepare never, prepare b, start a, start b, stop a, stop b, close a, close b, \
         TimeUp/2 after, start after, stop after, close after, TimeUp/3 last, start last, stop last, close last"
    );
    let recording = sink.read().unwrap();
    assert_eq!(recording.cpu_passes().count(), 2);
    assert!(recording.notes.contains(&Note::Remark("never may lock 0.5".to_owned())));
}

#[test]
fn after_an_interruption_no_further_pass_starts() {
    let (session, calls) = prepare(&[], &[("a", Schedule::Together, ""), ("after", AFTERWARDS, "")]);
    let (mut session, has_come) = (session.unwrap(), Cell::new(true));
    session.start(window()).unwrap();
    session.run(&|| has_come.take()).unwrap();
    assert_eq!(calls.borrow()[2..].join(", "), "start a, stop a, close a, Interrupted/1 after");
}

#[test]
fn a_failure_leaves_no_pass_running() {
    let run = |fails_in| {
        let passes = [
            ("a", Schedule::Together, ""),
            ("b", Schedule::Together, fails_in),
            ("c", Schedule::Together, ""),
        ];
        let (session, calls) = prepare(&[], &passes);
        let outcome =
            session.and_then(|mut session| session.start(window()).and_then(|()| session.run(&|| false)));
        assert_eq!(outcome.unwrap_err().to_string(), format!("{fails_in} failed"));
        calls
            .borrow()
            .iter()
            .filter(|call| !call.starts_with("prepare"))
            .cloned()
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(run("prepare"), "");
    assert_eq!(run("start"), "start a, start b, stop a, close a");
    assert_eq!(run("stop"), "start a, start b, start c, stop a, stop b, stop c, close a, close b, close c");
}

#[test]
fn a_pass_that_can_store_no_more_ends_the_session() {
    let ending = |fails_in| {
        let mut session = prepare(&[], &[("a", Schedule::Together, fails_in)]).0.unwrap();
        session.start(window()).unwrap();
        session.ending()
    };
    assert_eq!((ending(""), ending("status")), (None, Some(Ending::Failed)));
}

#[test]
fn a_sink_that_takes_nothing_is_an_error_before_anything_is_measured() {
    struct Full;
    impl Sink for Full {
        fn append(&self, _: &[u8]) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }

        fn sync(&self) -> io::Result<()> {
            Ok(())
        }

        fn read(&self) -> Result<Recording, ReadError> {
            Err(ReadError::Empty)
        }
    }
    let (session, calls) = prepare(&[], &[("a", Schedule::Together, "")]);
    assert!(session.unwrap().start(Arc::new(Full)).unwrap_err().is::<WriteError>());
    assert_eq!(*calls.borrow(), ["prepare a"]);
}

#[test]
fn a_command_is_started_through_the_passes_that_run_together_and_its_end_is_recorded() {
    let passes = [("a", Schedule::Together, ""), ("after", AFTERWARDS, ""), ("b", Schedule::Together, "")];
    let ((session, calls), sink) = (prepare(&["sh", "-c", "exit 7"], &passes), window());
    let mut session = session.unwrap();
    session.launch(|_| Ok(())).unwrap();
    session.start(sink.clone()).unwrap();
    session.run(&|| false).unwrap();
    assert_eq!(session.finish().unwrap().unwrap().status(), 7);
    assert_eq!(calls.borrow()[3..5], ["exec b", "exec a"]);
    assert_eq!(calls.borrow().last().unwrap(), "TargetExited/2 after");
    let run = sink.read().unwrap().all_passes[0].run.unwrap();
    assert_eq!((run.extent, run.exit), (Extent::Whole, Some(Exit::Status(7))));
}
