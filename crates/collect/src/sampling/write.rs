//! The thread that names frames and appends to the file.

use std::fs::File;
use std::io;
use std::sync::mpsc::{Receiver, Sender};

use stallscope_host::Process;
use stallscope_recording::{Code, FrameId, Names, Note, Setup, Table, Thread, Times, Usage, Writer};
use stallscope_types::Timestamp;

use super::lines::Work;
use crate::naming::{CodeKeeper, Namer};
use crate::pipeline::Output;

/// Most of a program's pages are read once, and a compiler's libraries have hundreds of megabytes.
const MOST_FILE_MEMORY: u64 = 64 << 20;

pub(super) enum Message {
    Begin(Setup),
    Note(Note),
    /// With the number of samples that each frame has been in so far.
    Output(Box<Output>, Table<FrameId, u32>),
    Times(Times<Thread>),
    Usage(Usage),
    /// Sampling ended at this time, and no more output follows.
    End(Timestamp),
    /// Lines for so many frames.
    Lines(Names, usize),
    Code(Code),
    /// No more lines follow, or they are no longer waited for.
    Close,
}

pub(super) fn run(
    mut writer: Writer<File>,
    messages: &Receiver<Message>,
    mut lines: Option<Sender<Work>>,
    ourselves: &Process,
) -> io::Result<()> {
    let (mut namer, mut keeper) = (Namer::default(), CodeKeeper::default());
    let (mut asked, mut answered) = (0, 0);
    let mut ended = false;
    let mut closed = false;
    while !(ended && closed)
        && let Ok(message) = messages.recv()
    {
        if matches!(message, Message::Output(..) | Message::Lines(..))
            && ourselves.file_memory() > Some(MOST_FILE_MEMORY)
        {
            namer.release_pages();
        }
        match message {
            Message::Begin(setup) => writer.begin(&setup)?,
            Message::Note(note) => writer.note(&note)?,
            Message::Output(mut output, heat) => {
                output.write(&mut writer, &mut namer)?;
                let (code, functions) = keeper.add(&namer, &output.own);
                writer.code(&code)?;
                let requests = namer.line_requests(output.tables.frames.iter());
                asked += lines.as_ref().map_or(0, |_| requests.len());
                // The other thread is gone once it has spent its budget.
                let _ = lines.as_ref().map(|lines| lines.send(Work { requests, functions, heat }));
                namer.write_variables(output.variables, &mut writer)?;
            }
            Message::Times(times) => writer.times(&times)?,
            Message::Usage(usage) => writer.usage(&usage)?,
            Message::End(time) => {
                writer.end(time)?;
                (lines, ended) = (None, true);
            }
            Message::Lines(names, count) => {
                writer.names(&names)?;
                answered += count;
            }
            Message::Code(code) => writer.code(&code)?,
            Message::Close => closed = true,
        }
    }
    if answered < asked {
        writer.note(&Note::Remark(format!(
            "Lines and inlined functions were read for the hottest {answered} of {asked} addresses. \
             `stallscope report --symbols DIR`, given the directory of the program, reads the rest."
        )))?;
    }
    namer.warnings().iter().try_for_each(|warning| writer.note(warning))?;
    // A network file system reports a full disk only now.
    let file = writer.into_inner();
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
}
