//! The thread that reads lines and inlined functions, hottest frames first, within a budget.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_recording::{Code, FrameId, Note, SegmentNumber, Table, Writer};
use stallscope_stacks::naming::{CodeRequest, LineReader, LineRequest};

use crate::worker::{Worker, thread_cpu_time};

/// Most of a program's pages are read once, and a compiler's libraries have hundreds of megabytes.
pub(super) const MAX_FILE_MEMORY: u64 = 64 << 20;
/// It may use this much CPU time, and a tenth of the time that the recording has lasted.
const CPU_ALLOWANCE: Duration = Duration::from_secs(5);
/// It stops once the recorder holds this much memory, or more than is left in a cgroup that the target may share.
const MEMORY_LIMIT: u64 = 512 << 20;
/// Work for older segments than so many is given up.
const MAX_PENDING_SEGMENTS: usize = 8;
/// It yields to the target, but still gets on when every CPU is busy.
const NICENESS: i32 = 5;
/// Results are handed over, and the budget checked, this often.
const SLICE: Duration = Duration::from_millis(50);

pub(super) struct Work {
    pub(super) segment: SegmentNumber,
    pub(super) requests: Vec<LineRequest>,
    pub(super) functions: Vec<CodeRequest>,
    pub(super) heat: Table<FrameId, u32>,
}

/// Results are written while this is locked, so that none is once the pass has closed.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    asked: usize,
    answered: usize,
    is_closed: bool,
}

impl Tally {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where work goes. The thread ends once this is dropped and all is done, or once it has spent its budget.
pub(super) struct LineQueue(Sender<Work>, Tally);

impl LineQueue {
    pub(super) fn add(&self, work: Work) {
        self.1.counts().asked += work.requests.len();
        let _ = self.0.send(work);
    }
}

pub(super) struct LineThread(Worker<()>, Tally);

impl LineThread {
    pub(super) fn spawn(writer: Writer, host: Host) -> io::Result<(Self, LineQueue)> {
        let ((sender, work), tally) = (mpsc::channel(), Tally::default());
        let (queue, own_tally) = (LineQueue(sender, tally.clone()), tally.clone());
        Ok((Self(Worker::spawn("lines", move |_| run(&work, &writer, &host, &own_tally))?, tally), queue))
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.0.is_finished()
    }

    /// Gives up on the rest without waiting, since one file can take minutes. Returns a note if anything was left.
    pub(super) fn close(self) -> Option<Note> {
        let Counts { asked, answered, is_closed } = &mut *self.1.counts();
        *is_closed = true;
        (answered < asked).then(|| {
            Note::Remark(format!(
                "Lines and inlined functions were read for the hottest {answered} of {asked} addresses. \
             `stallscope report --symbols DIR`, given the directory of the program, reads the rest."
            ))
        })
    }
}

fn run(work: &Receiver<Work>, writer: &Writer, host: &Host, tally: &Tally) {
    // On Linux this affects the calling thread alone, and failing costs only politeness.
    let _ = rustix::process::nice(NICENESS);
    let (started, ourselves, mut reader) = (Instant::now(), host.own_process(), LineReader::default());
    // One for each segment that has any left. The latest is served first, and in it the last request.
    let mut pending = Vec::<Work>::new();
    loop {
        pending.retain(|work| !(work.requests.is_empty() && work.functions.is_empty()));
        let is_paused = thread_cpu_time() > CPU_ALLOWANCE + started.elapsed() / 10;
        let must_wait = is_paused || pending.is_empty();
        match if must_wait { work.recv().ok() } else { work.try_recv().ok() } {
            Some(mut more) => {
                if let Some(earlier) = pending.pop_if(|earlier| earlier.segment == more.segment) {
                    more.requests.splice(..0, earlier.requests);
                    more.functions.splice(..0, earlier.functions);
                }
                more.requests.sort_by_key(|request| more.heat.get(request.frame).copied());
                pending.push(more);
                pending.drain(..pending.len().saturating_sub(MAX_PENDING_SEGMENTS));
                continue;
            }
            None if must_wait => return,
            None => {}
        }
        let memory_limit = host.memory_headroom().map_or(MEMORY_LIMIT, |left| left.min(MEMORY_LIMIT));
        let Some(latest) = pending.last_mut().filter(|_| ourselves.anonymous_memory() <= Some(memory_limit))
        else {
            return;
        };
        let (slice, before) = (Instant::now(), latest.requests.len());
        while slice.elapsed() < SLICE
            && let Some(hottest) = latest.requests.pop()
        {
            reader.read(&hottest);
        }
        // One function in each round, so that neither kind of work holds up the other.
        let lines = Vec::from_iter(latest.functions.pop().and_then(|function| reader.read_code(&function)));
        let (names, warnings) = reader.take();
        if ourselves.file_memory() > Some(MAX_FILE_MEMORY) {
            reader.release_pages();
        }
        let mut counts = tally.counts();
        if counts.is_closed {
            return;
        }
        counts.answered += before - latest.requests.len();
        warnings.iter().for_each(|warning| writer.write(warning));
        writer.write_late(latest.segment, &names);
        writer.write_late(latest.segment, &Code { lines, ..Code::default() });
    }
}
