//! The requests that wait for a back end, and the account of those that have left.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 16 << 20;
/// Pyroscope refuses profiles that are an hour old.
pub(crate) const MAX_AGE: Duration = Duration::from_secs(50 * 60);

/// What has become of the profiles for a back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// It took these.
    pub sent: u64,
    /// It would not take these.
    pub rejected: u64,
    /// These waited too long, or made room for newer ones.
    pub dropped: u64,
    /// How often a request has failed, and was to be sent again.
    pub retries: u64,
    /// The size of the requests that wait, with the one that is being sent.
    pub queued_bytes: usize,
}

pub(crate) struct Request {
    pub(crate) body: Vec<u8>,
    pub(crate) profiles: u64,
    pub(crate) made: Instant,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Queue {
    requests: VecDeque<Request>,
    pub(crate) counts: Counts,
}

impl Queue {
    /// Adds `request`, and drops the oldest ones that are beyond the bounds.
    pub(crate) fn push(&mut self, request: Request) {
        let now = request.made;
        self.counts.queued_bytes += request.body.len();
        self.requests.push_back(request);
        while let Some(oldest) = self
            .requests
            .pop_front_if(|oldest| self.counts.queued_bytes > MAX_BYTES || now - oldest.made > MAX_AGE)
        {
            self.counts.dropped += oldest.profiles;
            self.counts.queued_bytes -= oldest.body.len();
        }
    }

    /// Takes the oldest out to be sent. It counts as queued until it is [finished](Self::finish).
    pub(crate) fn next(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    /// Puts back one that has failed.
    pub(crate) fn retry(&mut self, request: Request) {
        self.counts.retries += 1;
        self.requests.push_front(request);
    }

    /// Accounts for one of whose profiles so many were `rejected`.
    pub(crate) fn finish(&mut self, request: &Request, rejected: u64) {
        let rejected = rejected.min(request.profiles);
        self.counts.rejected += rejected;
        self.counts.sent += request.profiles - rejected;
        self.counts.queued_bytes -= request.body.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_when_it_is_full_or_they_are_stale_and_every_profile_is_counted() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        let request = |profiles, made| Request { body: vec![0; MAX_BYTES / 3], profiles, made };
        [1, 10, 100, 1000].into_iter().for_each(|profiles| queue.push(request(profiles, start)));
        let oldest = queue.next().unwrap();
        queue.retry(oldest);
        let oldest = queue.next().unwrap();
        queue.finish(&oldest, 3);
        queue.push(request(5, start + 2 * MAX_AGE));
        assert_eq!(
            queue.counts,
            Counts { sent: 7, rejected: 3, dropped: 1101, retries: 1, queued_bytes: MAX_BYTES / 3 }
        );
    }
}
