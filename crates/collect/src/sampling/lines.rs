//! The thread that reads lines and inlined functions, hottest frames first, within a budget.

use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use stallscope_host::Host;
use stallscope_recording::{Code, FrameId, Table};

use super::write::Message;
use crate::naming::{CodeRequest, LineReader, LineRequest};

/// It may use this much CPU time, and a tenth of the time that the recording has lasted.
const CPU_ALLOWANCE: Duration = Duration::from_secs(5);
/// It stops once the recorder holds this much memory, or more than is left in a cgroup that the target may share.
const MEMORY_LIMIT: u64 = 512 << 20;
/// It yields to the target, but still gets on when every CPU is busy.
const NICENESS: i32 = 5;
/// Results are handed over, and the budget checked, this often.
const SLICE: Duration = Duration::from_millis(50);

pub(super) struct Work {
    pub(super) requests: Vec<LineRequest>,
    pub(super) functions: Vec<CodeRequest>,
    pub(super) heat: Table<FrameId, u32>,
}

pub(super) fn run(work: &Receiver<Work>, writer: &Sender<Message>, host: &Host) {
    // On Linux this affects the calling thread alone, and failing costs only politeness.
    let _ = rustix::process::nice(NICENESS);
    let started = Instant::now();
    let mut reader = LineReader::default();
    let (mut pending, mut hot_functions) = (Vec::<LineRequest>::new(), Vec::new());
    loop {
        let is_paused = cpu_time() > CPU_ALLOWANCE + started.elapsed() / 10;
        let must_wait = is_paused || (pending.is_empty() && hot_functions.is_empty());
        let next = if must_wait { work.recv().ok() } else { work.try_recv().ok() };
        match next {
            Some(Work { requests, functions, heat }) => {
                hot_functions.extend(functions);
                pending.extend(requests);
                pending.sort_by_key(|request| heat.get(request.frame).copied());
                continue;
            }
            None if must_wait => break,
            None => {}
        }
        if host.own_process().anonymous_memory()
            > Some(host.memory_headroom().map_or(MEMORY_LIMIT, |left| left.min(MEMORY_LIMIT)))
        {
            break;
        }
        let (slice, before) = (Instant::now(), pending.len());
        while slice.elapsed() < SLICE
            && let Some(hottest) = pending.pop()
        {
            reader.read(&hottest);
        }
        // One function in each round, so that neither kind of work holds up the other.
        let lines = Vec::from_iter(hot_functions.pop().and_then(|function| reader.read_code(&function)));
        let (names, warnings) = reader.take();
        let mut messages = warnings.into_iter().map(Message::Note).chain([
            Message::Lines(names, before - pending.len()),
            Message::Code(Code { lines, ..Code::default() }),
        ]);
        if messages.any(|message| writer.send(message).is_err()) {
            break;
        }
    }
    let _ = writer.send(Message::Close);
}

/// The time that the calling thread has spent on a CPU.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
