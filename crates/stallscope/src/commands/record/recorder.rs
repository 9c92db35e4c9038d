//! Sessions that end in a file: a new one, or one that is added to.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use rustix::fs::SeekFrom;
use stallscope_binaries::find::{Finder, Places};
use stallscope_host::Host;
use stallscope_recording::{Recording, WriteError, file_header};
use stallscope_session::{Interrupts, Options, Outcome, Session};
use stallscope_types::Pid;

use super::catcher::Catcher;
use super::conclusion::conclude;
use super::{Args, earlier};
use crate::destination::Destination;
use crate::terminal;

/// The file of a recording.
struct OpenFile {
    path: PathBuf,
    file: Arc<File>,
}

/// Where a session goes.
enum Place {
    New(Destination),
    Open(OpenFile),
}

/// A session that has ended well, with the status that its command gives us.
struct Recorded {
    file: OpenFile,
    outcome: Outcome,
    status: u8,
}

/// Collects accesses into the recording at `path`.
pub(super) fn add_to(args: &Args, options: &Options, path: &Path) -> anyhow::Result<ExitCode> {
    let (file, recording) = earlier::open(path)?;
    if !args.events.is_empty() || args.output != Path::new(".") {
        terminal::note(
            "With -i, only accesses are collected and no new file is made, so -e and -o do nothing.",
        );
    }
    let session = prepare(args, options, Some((path.to_owned(), recording)))?;
    match run(session, Place::Open(OpenFile { path: path.to_owned(), file: Arc::new(file) }))? {
        Ok(Recorded { file, outcome, status }) => {
            conclude(args, (&file.path, &*file.file), &outcome).map(|()| status.into())
        }
        Err(status) => Ok(status),
    }
}

/// Makes a new recording, of one session for each run of the command.
pub(super) fn record(args: &Args, options: &Options) -> anyhow::Result<ExitCode> {
    let (mut earlier, mut runs, mut may_have_gaps) = (None, 0, false);
    let input_start = rustix::fs::tell(std::io::stdin()).ok().filter(|_| args.repeat > 1);
    let Recorded { file, outcome, status } = loop {
        if args.repeat > 1 {
            terminal::status(&format!("Run {} of {}", runs + 1, args.repeat));
        }
        input_start.map(|start| rustix::fs::seek(std::io::stdin(), SeekFrom::Start(start))).transpose()?;
        let session = prepare(args, options, None)?;
        let place = earlier.map_or_else(
            || Destination::prepare(&args.output).map(Place::New),
            |file| Ok(Place::Open(file)),
        )?;
        let recorded = match run(session, place)? {
            Ok(recorded) => recorded,
            Err(status) => return Ok(status),
        };
        (runs, may_have_gaps) = (runs + 1, may_have_gaps || recorded.outcome.may_have_gaps);
        if runs == args.repeat {
            break recorded;
        } else if recorded.status != 0 || Interrupts::catch()?.has_come() {
            terminal::warning(&format!("Only {runs} of the {} runs were made.", args.repeat));
            break recorded;
        }
        earlier = Some(recorded.file);
    };
    say_saved(&file.path)?;
    conclude(args, (&file.path, &*file.file), &Outcome { may_have_gaps, ..outcome }).map(|()| status.into())
}

/// Makes a new recording of the last seconds of a session, which lasts until a condition holds.
pub(super) fn catch(args: &Args, options: &Options, length: Duration) -> anyhow::Result<ExitCode> {
    let (mut session, catcher) =
        (prepare(args, options, None)?, Catcher::new(length, &args.catching.conditions));
    let mut destination = Destination::prepare(&args.output)?;
    session.launch(|_| Ok(()))?;
    let save = |session: &mut Session| {
        catcher.run(session)?;
        let (path, file) = destination.create(file_pid(session))?;
        let saved = catcher.window().save(&file).and_then(|()| file.sync_data());
        destination.keep();
        saved.map_err(|error| explain(WriteError::from(error).into(), &path, true))?;
        say_saved(&path)?;
        conclude(args, (&path, &file), &Outcome::default())
    };
    // A command may run on for long, so all is said before it is waited for.
    let saved = save(&mut session).map_err(|error| crate::fail(&error));
    let status = session.finish()?.map_or(0, |finished| finished.status());
    Ok(saved.err().unwrap_or(status.into()))
}

/// The number in the name of a new file.
fn file_pid(session: &Session) -> Pid {
    let context = session.context();
    context.roots.first().copied().or(context.command).unwrap_or_default()
}

fn say_saved(path: &Path) -> anyhow::Result<()> {
    terminal::print(false, |out| {
        out.write_all(b"Saved the record data to ")?;
        out.write_all(path.as_os_str().as_encoded_bytes())?;
        writeln!(out)
    })
}

fn prepare(args: &Args, options: &Options, earlier: Option<(PathBuf, Recording)>) -> anyhow::Result<Session> {
    let finder = Finder::new(Host::system(), Places::default());
    Session::prepare(Host::system(), options.clone(), args.passes(&finder, earlier))
}

/// Once a command runs, an error is reported before that is waited for. Only its status is then left.
fn run(mut session: Session, place: Place) -> anyhow::Result<Result<Recorded, ExitCode>> {
    session.launch(|_| Ok(()))?;
    let measured = measure(&mut session, place).map_err(|error| crate::fail(&error));
    let finished = session.finish();
    let (file, outcome) = match measured {
        Ok(measured) => measured,
        Err(status) => return Ok(Err(status)),
    };
    let finished = finished.map_err(|error| explain(error.into(), &file.path, true))?;
    Ok(Ok(Recorded { file, outcome, status: finished.map_or(0, |finished| finished.status()) }))
}

fn measure(session: &mut Session, place: Place) -> anyhow::Result<(OpenFile, Outcome)> {
    let interrupts = Interrupts::catch()?;
    let is_new = matches!(place, Place::New(_));
    let file = match place {
        Place::New(mut destination) => {
            let (path, mut file) = destination.create(file_pid(session))?;
            let header = file.write_all(&file_header()).map_err(|error| WriteError::from(error).into());
            let file = Arc::new(file);
            header
                .and_then(|()| session.start(file.clone()))
                .map_err(|error| explain(error, &path, false))?;
            destination.keep();
            OpenFile { path, file }
        }
        Place::Open(open) => {
            session.start(open.file.clone()).map_err(|error| explain(error, &open.path, true))?;
            open
        }
    };
    let outcome = session.run(&|| interrupts.take());
    // A later pass that cannot start takes nothing from those before it.
    if is_new && outcome.as_ref().is_err_and(|error| !error.is::<WriteError>()) {
        say_saved(&file.path)?;
    }
    let outcome = outcome.map_err(|error| explain(error, &file.path, true))?;
    Ok((file, outcome))
}

/// Says where a write failed, and whether the file at `path` `is_kept` after an `error`.
fn explain(error: anyhow::Error, path: &Path, is_kept: bool) -> anyhow::Error {
    let path = path.display();
    match (error.is::<WriteError>(), is_kept) {
        (true, _) => {
            let kept = if is_kept { " What was written before is kept, and can be read." } else { "" };
            anyhow!("cannot write to {path}: {error}; make room, or choose another directory with -o.{kept}")
        }
        (false, true) => anyhow!("{}. What was recorded before is in {path}", terminal::with_causes(&error)),
        (false, false) => error,
    }
}
