//! Finding holders for a wait that has no waker, because the recording cut it off or a timer ended it.
//!
//! Such a wait has stood in the same queue as the waits that did have a waker, through the same turns.

use rustc_hash::FxHashMap;
use stallscope_recording::WaitObject;

use super::episodes::{Episode, Episodes};
use super::gil::is_gil;

/// The waits that a waker ended, grouped by the object that they waited for, and sorted by their ends.
pub(super) struct Queues<'e> {
    episodes: &'e Episodes,
    served: FxHashMap<Option<&'e WaitObject>, Vec<usize>>,
}

/// What identifies the queue of a wait. A notifier only carries the wake-up, so it does not.
fn object<'e>(episodes: &'e Episodes, episode: &Episode) -> Option<&'e WaitObject> {
    Some(&episodes.blockers[episode.blocker].object)
        .filter(|object| !matches!(object, WaitObject::Notifier(_) | WaitObject::Unnamed))
}

impl<'e> Queues<'e> {
    pub(super) fn new(episodes: &'e Episodes, indices: &[usize]) -> Self {
        let mut served: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for &index in indices {
            let episode = &episodes.all[index];
            // The holders of the GIL come from samples, which need no waker.
            if episode.wake_up.is_some() && !is_gil(&episodes.blockers[episode.blocker]) {
                served.entry(object(episodes, episode)).or_default().push(index);
            }
        }
        served.values_mut().for_each(|queue| queue.sort_by_key(|index| episodes.all[*index].end));
        Self { episodes, served }
    }

    /// The last wait in the queue of `episode` that a waker ended by the time that `episode` ended.
    pub(super) fn last_served(&self, episode: &Episode) -> Option<usize> {
        let queue = self.served.get(&object(self.episodes, episode))?;
        queue[..queue.partition_point(|index| self.episodes.all[*index].end <= episode.end)].last().copied()
    }
}

#[cfg(test)]
mod tests {
    use stallscope_recording::{Blocker, Waker};
    use stallscope_types::Timestamp;

    use super::super::episodes::WakeUp;
    use super::*;

    #[test]
    fn a_wait_follows_the_last_one_that_was_served_before_its_end_for_the_same_object() {
        let mut episodes = Episodes::default();
        let [notifier, unnamed, file] =
            [WaitObject::Notifier("[signalfd]".into()), WaitObject::Unnamed, WaitObject::File("lock".into())]
                .map(|object| episodes.blockers.push(Blocker { object, ..Default::default() }));
        let wait = |blocker, end, has_waker: bool| Episode {
            thread: Default::default(),
            stack: Default::default(),
            blocker,
            pass: 0,
            start: Timestamp(0),
            end: Timestamp(end),
            weight: end,
            selected: end,
            is_over: true,
            wake_up: has_waker.then(|| WakeUp {
                waker: Waker::Thread(Default::default(), None),
                time: Timestamp(end),
                handover: None,
            }),
        };
        episodes.all = vec![
            wait(notifier, 41, true),
            wait(notifier, 20, true),
            wait(file, 30, true),
            wait(notifier, 35, false),
        ];
        let queues = Queues::new(&episodes, &[0, 1, 2, 3]);
        let last_served = |blocker, end| queues.last_served(&wait(blocker, end, false));
        assert_eq!(last_served(unnamed, 40), Some(1));
        assert_eq!(last_served(notifier, 50), Some(0));
        assert_eq!(last_served(file, 50), Some(2));
        assert_eq!(last_served(notifier, 10), None);
    }
}
