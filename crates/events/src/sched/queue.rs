//! A bounded queue from the thread that reads to a consumer, which may block or be woken.
//!
//! The sender never waits. What does not fit becomes one [`Event::Lost`] at the queue's end.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Event;
use crate::{Error, Result};

const CAPACITY: usize = 65_536;
/// The consumer takes this many at a time, so that the two threads seldom contend for the lock.
const BATCH_SIZE: usize = 256;

#[derive(Debug, Default)]
struct State {
    events: VecDeque<Event>,
    is_closed: bool,
    error: Option<Error>,
    waker: Option<Waker>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    ready: Condvar,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notify(&self, mut state: MutexGuard<'_, State>) {
        let waker = state.waker.take();
        drop(state);
        self.ready.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn send(&self, events: impl Iterator<Item = Event>) {
        let mut state = self.lock();
        for event in events {
            let (is_full, missing) = (
                state.events.len() >= CAPACITY,
                if let Event::Lost { count, .. } = event { count } else { 1 },
            );
            match state.events.back_mut().filter(|_| is_full) {
                None => state.events.push_back(event),
                Some(Event::Lost { count, .. }) => *count += missing,
                Some(last) => {
                    let time = last.time();
                    state.events.push_back(Event::Lost { time, count: missing });
                }
            }
        }
        if !state.events.is_empty() {
            self.notify(state);
        }
    }

    pub(super) fn close(&self, error: Option<Error>) {
        let mut state = self.lock();
        (state.is_closed, state.error) = (true, error);
        self.notify(state);
    }
}

#[derive(Debug)]
pub(super) struct Receiver {
    queue: Arc<Queue>,
    taken: VecDeque<Event>,
}

impl State {
    fn is_ready(&self) -> bool {
        !self.events.is_empty() || self.is_closed
    }

    fn take(&mut self, taken: &mut VecDeque<Event>) -> Option<Result<Event>> {
        taken.extend(self.events.drain(..self.events.len().min(BATCH_SIZE)));
        taken.pop_front().map(Ok).or_else(|| self.error.take().map(Err))
    }
}

impl Receiver {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self { queue, taken: VecDeque::new() }
    }

    pub(super) fn next(&mut self, timeout: Duration) -> Option<Result<Event>> {
        self.taken.pop_front().map(Ok).or_else(|| {
            let waited =
                self.queue.ready.wait_timeout_while(self.queue.lock(), timeout, |state| !state.is_ready());
            waited.unwrap_or_else(PoisonError::into_inner).0.take(&mut self.taken)
        })
    }

    pub(super) fn is_finished(&self) -> bool {
        let state = self.queue.lock();
        self.taken.is_empty() && state.events.is_empty() && state.is_closed && state.error.is_none()
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Option<Result<Event>>> {
        if let Some(event) = self.taken.pop_front() {
            return Poll::Ready(Some(Ok(event)));
        }
        let mut state = self.queue.lock();
        if state.is_ready() {
            return Poll::Ready(state.take(&mut self.taken));
        }
        state.waker = Some(waker.clone());
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sched::Task;

    #[test]
    fn what_does_not_fit_is_counted_in_its_place() {
        let (queue, task) = (Arc::<Queue>::default(), Task(Arc::default()));
        let exits =
            |count| std::iter::repeat_n(Event::Exit { time: Duration::ZERO, task: task.clone() }, count);
        let mut receiver = Receiver::new(Arc::clone(&queue));
        assert!(receiver.poll(Waker::noop()).is_pending());
        queue.send(exits(CAPACITY + 5).chain([Event::Lost { time: Duration::ZERO, count: 100 }]));
        receiver.next(Duration::ZERO).unwrap().unwrap();
        queue.send(exits(1));
        queue.close(None);
        let rest: Vec<Event> =
            std::iter::from_fn(|| receiver.next(Duration::MAX)).map(Result::unwrap).collect();
        assert!(matches!(
            rest[CAPACITY - 2..],
            [Event::Exit { .. }, Event::Lost { count: 105, .. }, Event::Exit { .. }]
        ));
    }
}
