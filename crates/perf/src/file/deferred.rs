//! Joining samples with their deferred user call chains.
//!
//! From Linux 6.19 on, the kernel can put off the walk of the user's stack until the thread returns to user mode.
//! The sample's chain then ends in `PERF_CONTEXT_USER_DEFERRED` and a cookie, and a
//! `PERF_RECORD_CALLCHAIN_DEFERRED` with the same cookie brings the addresses, the user's instruction pointer
//! first. A cookie stands for one entry of one thread into the kernel. Any number of samples can share it, and
//! those from the last instructions before the return come after the addresses.
//!
//! Records enter in order of time and leave in the same order, so all that follow a waiting sample wait with it.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::rc::Rc;

use perf_event_open_sys::bindings::PERF_RECORD_CALLCHAIN_DEFERRED;
use rustc_hash::FxHashMap;
use stallscope_types::{Tid, Timestamp};

use crate::cursor::{ByteOrder, Malformed};
use crate::record_header::RecordHeader;
use crate::{CallChain, Record};

/// With this many bytes of records queued behind it, a sample is passed on without its user part.
const MAX_HELD: usize = 64 << 20;
/// Beyond this many bytes, the user parts that no sample waits for are forgotten.
const MAX_REMEMBERED: usize = 16 << 20;
/// What a held record or a cookie takes besides its content.
const OVERHEAD: usize = 96;

/// Unset while it may still come, and empty once it cannot.
type UserPart = Rc<OnceCell<Box<[u64]>>>;

pub(super) struct QueuedRecord {
    pub(super) time: Timestamp,
    pub(super) bytes: Box<[u8]>,
    user: Option<UserPart>,
    cost: usize,
}

impl QueuedRecord {
    /// For a sample with a cookie, the user's addresses. There are none if they never came.
    pub(super) fn user_part(&self) -> Option<&[u64]> {
        self.user.as_ref().map(|part| part.get().map_or(&[][..], |addresses| addresses))
    }
}

#[derive(Default)]
pub(super) struct ChainJoiner {
    queue: VecDeque<QueuedRecord>,
    held: usize,
    parts: FxHashMap<u64, UserPart>,
    latest_cookie: FxHashMap<Tid, u64>,
    remembered: usize,
}

impl ChainJoiner {
    /// Takes note of `record`, which was decoded from `bytes`. Returns whether it was put in the queue; if not,
    /// nothing is ahead of it.
    #[inline]
    pub(super) fn hold(
        &mut self,
        time: Timestamp,
        record: &Record<'_>,
        bytes: &[u8],
        order: ByteOrder,
    ) -> Result<bool, Malformed> {
        let mut user = None;
        match record {
            Record::Sample(sample) => {
                user = sample
                    .chain
                    .and_then(CallChain::cookie)
                    .map(|cookie| self.expect(sample.task.tid, cookie));
            }
            // The stack that will be walked is that of the new program.
            Record::Comm { task, exec: true, .. } => {
                if let Some(cookie) = self.latest_cookie.remove(&task.tid) {
                    self.give_up(cookie);
                }
            }
            Record::Other => self.receive(bytes, order)?,
            _ => {}
        }
        let waits = user.is_some() || !self.queue.is_empty();
        if waits {
            self.enqueue(time, bytes, user);
        }
        Ok(waits)
    }

    /// The oldest record, unless it should wait longer.
    pub(super) fn next_ready(&mut self) -> Option<QueuedRecord> {
        let waits = self.queue.front()?.user.as_ref().is_some_and(|part| part.get().is_none());
        if waits && self.held <= MAX_HELD { None } else { self.next_held() }
    }

    /// The oldest record, with or without what it waits for.
    pub(super) fn next_held(&mut self) -> Option<QueuedRecord> {
        self.queue.pop_front().inspect(|record| self.held -= record.cost)
    }

    fn enqueue(&mut self, time: Timestamp, bytes: &[u8], user: Option<UserPart>) {
        // A part that comes later is counted with its own record, further back in the queue.
        let known = user.as_ref().and_then(|part| part.get()).map_or(0, |addresses| 8 * addresses.len());
        let cost = OVERHEAD + bytes.len() + known;
        self.held += cost;
        self.queue.push_back(QueuedRecord { time, bytes: bytes.into(), user, cost });
    }

    fn expect(&mut self, thread: Tid, cookie: u64) -> UserPart {
        // A thread with a new cookie has been back in user mode, so the part for the old one came or was lost.
        match self.latest_cookie.insert(thread, cookie) {
            Some(old) if old == cookie => {}
            Some(old) => self.give_up(old),
            None => self.remembered += OVERHEAD,
        }
        self.part(cookie)
    }

    fn give_up(&mut self, cookie: u64) {
        if let Some(part) = self.parts.remove(&cookie) {
            let bytes = OVERHEAD + 8 * part.get_or_init(Box::default).len();
            self.remembered = self.remembered.saturating_sub(bytes);
        }
    }

    fn receive(&mut self, record: &[u8], order: ByteOrder) -> Result<(), Malformed> {
        let (header, mut body) = RecordHeader::split(record, order)?;
        if header.kind == PERF_RECORD_CALLCHAIN_DEFERRED {
            let (cookie, count) = (body.u64()?, body.u64()?);
            let addresses = body.words(count)?;
            if self.part(cookie).set(addresses.iter().collect()).is_ok() {
                self.remembered += 8 * addresses.len();
            }
        }
        Ok(())
    }

    fn part(&mut self, cookie: u64) -> UserPart {
        if self.remembered > MAX_REMEMBERED {
            self.parts.retain(|_, part| part.get().is_none() && Rc::strong_count(part) > 1);
            self.latest_cookie.retain(|_, cookie| self.parts.contains_key(cookie));
            // What is left belongs to samples in the queue, which has its own limit.
            self.remembered = 0;
        }
        Rc::clone(self.parts.entry(cookie).or_insert_with(|| {
            self.remembered += OVERHEAD;
            UserPart::default()
        }))
    }
}
