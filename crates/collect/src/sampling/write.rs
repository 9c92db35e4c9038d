//! The thread that names frames and writes the chunks.

use std::sync::mpsc::Receiver;

use rustc_hash::FxHashMap;
use stallscope_host::Process;
use stallscope_recording::{Frame, FrameId, Samples, Table, Writer};
use stallscope_stacks::Interned;
use stallscope_stacks::naming::{HotFunctions, Namer};
use stallscope_types::Timestamp;

use super::client::{Chunks, Flush};
use super::lines::{LineQueue, MAX_FILE_MEMORY, Work};
use super::plan::Options;

/// The pages of files that a recorder which runs all the time may have in memory.
const CONTINUOUS_FILE_MEMORY: u64 = 32 << 20;

/// What has gathered since the last flush.
pub(super) struct Output {
    pub(super) interned: Interned,
    /// The samples that each frame was the innermost of.
    pub(super) own_samples: FxHashMap<Frame, u64>,
    /// How many stacks each frame of the segment has been in.
    pub(super) heat: Table<FrameId, u32>,
    pub(super) chunks: Chunks,
    pub(super) gaps: Samples,
    /// It has every sample up to this.
    pub(super) until: Timestamp,
    pub(super) flush: Flush,
}

pub(super) enum Message {
    Output(Box<Output>),
    /// Sampling ended at this time, and only these chunks follow.
    End(Timestamp, Option<Chunks>),
}

/// Returns the namer, whose warnings are complete only once the lines have been read.
pub(super) fn run(
    mut writer: Writer,
    messages: &Receiver<Message>,
    lines: Option<LineQueue>,
    options: Options,
    ourselves: &Process,
) -> Namer {
    let (mut namer, mut hot_functions) = (Namer::default(), HotFunctions::default());
    for message in messages {
        let Output { mut interned, own_samples, heat, chunks, gaps, until, flush } = match message {
            Message::Output(output) => *output,
            Message::End(time, chunks) => {
                chunks.into_iter().for_each(|chunks| chunks(&mut writer, &namer));
                writer.end(time);
                break;
            }
        };
        if ourselves.file_memory()
            > Some(if options.is_continuous { CONTINUOUS_FILE_MEMORY } else { MAX_FILE_MEMORY })
        {
            namer.release_pages();
        }
        interned.late_names.drain(..).for_each(|(segment, names)| writer.write_late(segment, &names));
        let requests = namer.append(interned, &mut writer);
        writer.write(&gaps);
        chunks(&mut writer, &namer);
        writer.settle(until);
        let (code, functions) =
            if options.is_continuous { Default::default() } else { hot_functions.add(&namer, &own_samples) };
        writer.write(&code);
        if let Some(lines) = &lines {
            lines.add(Work { segment: writer.segment(), requests, functions, heat });
        }
        if flush == Flush::Segment {
            namer.end_segment().iter().for_each(|warning| writer.write(warning));
            hot_functions = HotFunctions::default();
            writer.end_segment();
        }
    }
    namer
}
