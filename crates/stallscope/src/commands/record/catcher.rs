//! A session whose sink is a window in memory, which is saved when a condition holds.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::bail;
use stallscope_analyze::{Filter, Profile, trigger, words};
use stallscope_recording::{Condition, Note, Processes, Recording, Sink, Trigger, Window};
use stallscope_session::{Ending, Interrupts, Session, now, wait_for};

use crate::terminal;

const TICK: Duration = Duration::from_millis(100);
/// So much is recorded after the moment.
const AFTERMATH: Duration = Duration::from_secs(3);
/// Looking for the conditions takes at most about one part in so many of a CPU.
const PAUSE_PER_COST: u32 = 30;
/// But the window must keep what has come meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A segment's tables stay until all of it has expired, so one lasts as long as the window, and at least this.
const SHORTEST_SEGMENT: Duration = Duration::from_secs(60);

enum Outcome {
    Caught(Trigger),
    Ended(Ending),
}

pub(super) struct Catcher<'a> {
    pub(super) window: Arc<Mutex<Window>>,
    length: Duration,
    conditions: &'a [Condition],
}

impl<'a> Catcher<'a> {
    pub(super) fn new(length: Duration, conditions: &'a [Condition]) -> Self {
        Self { window: Arc::default(), length, conditions }
    }

    pub(super) fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The earliest moment in `recording` at which a condition holds.
    fn find(&self, recording: &Recording) -> anyhow::Result<Option<Trigger>> {
        let profile = Profile::new(recording, &Filter::default())?;
        Ok(self
            .conditions
            .iter()
            .filter_map(|it| trigger::first(&profile, *it))
            .min_by_key(|it| it.time.from))
    }

    /// Fails if a condition can never hold.
    fn check_conditions(&self, recording: &Recording) -> anyhow::Result<()> {
        let profile = Profile::new(recording, &Filter::default())?;
        for condition in self.conditions {
            if let Some(obstacle) = trigger::obstacle(&profile, *condition) {
                bail!("{} cannot be waited for, because {obstacle}", words::condition(*condition));
            }
        }
        Ok(())
    }

    /// Waits for a condition to hold, or for anything else that ends `session`.
    fn watch(&self, session: &mut Session) -> anyhow::Result<Outcome> {
        let (interrupts, started, context) = (Interrupts::catch()?, Instant::now(), session.context());
        let (interval, duration, mut pause) = (context.interval, context.duration, context.interval);
        let mut is_checked = false;
        loop {
            let ending = wait_for(Instant::now(), Some(pause), TICK, || match duration {
                _ if interrupts.take() => Some(Ending::Interrupted),
                Some(duration) if started.elapsed() >= duration => Some(Ending::TimeUp),
                _ => session.ending(),
            });
            if let Some(ending) = ending {
                return Ok(Outcome::Ended(ending));
            }
            let began = Instant::now();
            // A moment is heard of up to an interval late, and is to have a whole window before it.
            self.window().advance(now(), self.length + pause + 2 * interval);
            self.window().limit_segment(self.length.max(SHORTEST_SEGMENT));
            if !self.conditions.is_empty() {
                let recording = self.window.read()?;
                if !is_checked && started.elapsed() > 2 * interval {
                    self.check_conditions(&recording)?;
                    is_checked = true;
                }
                if let Some(trigger) = self.find(&recording)? {
                    return Ok(Outcome::Caught(trigger));
                }
            }
            pause = (began.elapsed() * PAUSE_PER_COST).min(LONGEST_PAUSE).max(interval);
        }
    }

    /// Runs `session` to its end, and leaves in the window what is to be saved.
    pub(super) fn run(&self, session: &mut Session) -> anyhow::Result<()> {
        session.start(self.window.clone())?;
        let awaited =
            Vec::from_iter(self.conditions.iter().map(|condition| words::condition(*condition) + ", "));
        let at = if awaited.is_empty() { String::new() } else { format!("at {}", awaited.concat()) };
        terminal::status(&format!(
            "Keeping the last {:?}, to save them {at}on Ctrl-C or when the target ends",
            self.length
        ));
        let (watched, interrupts) = (self.watch(session), Interrupts::catch()?);
        let ending = match &watched {
            Ok(Outcome::Caught(trigger)) => {
                terminal::status(&format!("Caught {}", words::condition(trigger.condition)));
                let left = trigger.time.to.plus(AFTERMATH).since(now());
                // Only -d ends a command.
                wait_for(Instant::now(), Some(left), TICK, || {
                    (interrupts.take() || session.ending().is_some()).then_some(())
                });
                Ending::Interrupted
            }
            Ok(Outcome::Ended(ending)) => *ending,
            Err(_) => Ending::Failed,
        };
        let end = now();
        session.stop(ending, &|| interrupts.take())?;
        // The moment may have gone on since it was found, or have come with the last measurements.
        let first = if let Outcome::Caught(trigger) = watched? { Some(trigger) } else { None };
        let last = self.find(&self.window.read()?)?;
        let is_same =
            |last: &Trigger| first.as_ref().is_none_or(|first| first.time.intersection(last.time).is_some());
        let trigger = last.filter(is_same).or(first);
        let mut window = self.window();
        window.advance(
            end,
            self.length + trigger.as_ref().map(|it| end.since(it.time.from)).unwrap_or_default(),
        );
        let context = session.context();
        let lives =
            window.recording().cpu_passes().flat_map(|pass| pass.stream::<Processes>()).flat_map(|it| it.0);
        let roots = lives
            .filter(|life| context.roots.contains(&life.pid) || context.launched_target() == Some(life.pid));
        let failures =
            roots.filter_map(|it| Some(format!("{} (pid {}) {}.", it.name, it.pid, it.exit?.failure()?)));
        failures
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|text| window.annotate(&Note::Remark(text)))?;
        match &trigger {
            Some(trigger) => window.annotate(trigger)?,
            None if self.conditions.is_empty() => {}
            None => terminal::note("No condition has held. The last seconds are saved all the same."),
        }
        Ok(())
    }
}
