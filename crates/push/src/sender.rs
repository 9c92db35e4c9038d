//! The thread that sends one back end its requests, in order.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::endpoint::Endpoint;
use crate::protocol::{Outcome, Protocol};
use crate::queue::{Counts, MAX_AGE, Queue, Request};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Trouble that lasts is told of again after so long.
const REPORT_PAUSE: Duration = Duration::from_secs(10 * 60);

/// Takes a sentence about trouble with a back end.
pub type Report = fn(&str);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The near end of a back end's queue. Nothing here waits for the network, and its thread runs until the program ends.
#[derive(Clone)]
pub struct Sender {
    protocol: Protocol,
    shared: Arc<Shared>,
}

impl Sender {
    /// Starts the thread.
    pub fn start(endpoint: Endpoint, report: Report) -> io::Result<Self> {
        let sender = Self { protocol: endpoint.protocol, shared: Arc::default() };
        let shared = Arc::clone(&sender.shared);
        thread::Builder::new()
            .name(endpoint.protocol.code().into())
            .spawn(move || run(&endpoint, &shared, report))?;
        Ok(sender)
    }

    /// How its back end is spoken to.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Queues a `body` that holds so many `profiles`.
    pub fn send(&self, body: Vec<u8>, profiles: usize) {
        self.shared.queue().push(Request { body, profiles: profiles as u64, made: Instant::now() });
        self.shared.changed.notify_all();
    }

    /// What has become of the profiles so far.
    pub fn counts(&self) -> Counts {
        self.shared.queue().counts
    }

    /// Waits until all has been sent, or until the `deadline`. Returns whether it has.
    pub fn drain(&self, deadline: Instant) -> bool {
        let left = deadline.saturating_duration_since(Instant::now());
        let waited = self
            .shared
            .changed
            .wait_timeout_while(self.shared.queue(), left, |it| it.counts.queued_bytes > 0);
        waited.is_ok_and(|(_, outcome)| !outcome.timed_out())
    }
}

fn run(endpoint: &Endpoint, shared: &Shared, report: Report) {
    let (mut backoff, mut reported) = (FIRST_PAUSE, Vec::<(&str, Instant)>::new());
    loop {
        let mut queue = shared.queue();
        let Some(request) = queue.next() else {
            drop(shared.changed.wait(queue));
            continue;
        };
        drop(queue);
        let (trouble, cause, pause) = match endpoint.send(&request.body) {
            Outcome::Taken { rejected, message } => {
                shared.queue().finish(&request, rejected);
                let trouble =
                    if rejected > 0 { "rejected some profiles" } else { "took the profiles, with a warning" };
                ((rejected > 0 || !message.is_empty()).then_some(trouble), message, None)
            }
            Outcome::Rejected(cause) => {
                shared.queue().finish(&request, request.profiles);
                (Some("rejected the profiles"), cause, None)
            }
            Outcome::Failed(cause, delay) => {
                shared.queue().retry(request);
                // The hosts of a fleet must not all come back at the same moment.
                let pause =
                    backoff.mul_f64(0.5 + fastrand::f64() / 2.0) + delay.unwrap_or_default().min(MAX_AGE);
                (Some("has not taken the profiles yet, and they will be sent again"), cause, Some(pause))
            }
        };
        shared.changed.notify_all();
        reported.retain(|(_, time)| time.elapsed() < REPORT_PAUSE);
        if let Some(trouble) = trouble.filter(|trouble| reported.iter().all(|(told, _)| told != trouble)) {
            report(&format!("The back end at {} {trouble}: {cause}", endpoint.authority()));
            reported.push((trouble, Instant::now()));
        }
        backoff = if pause.is_some() { LONGEST_PAUSE.min(2 * backoff) } else { FIRST_PAUSE };
        thread::sleep(pause.unwrap_or_default());
    }
}
