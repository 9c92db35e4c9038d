use std::fmt;
use std::sync::Arc;

use stallscope_perf::live::{self, Reading, Scope};

use crate::target::Request;
use crate::{Error, Result, Target};

/// Events that are counted. They start out stopped.
///
/// Without the right to count in the kernel, they count in user mode only.
pub struct Counters {
    events: Vec<Arc<str>>,
    open: live::Counters,
}

/// How often one event has happened.
#[derive(Clone, Debug)]
pub struct Count {
    event: Arc<str>,
    raw: u64,
    enabled: u64,
    running: u64,
}

impl Counters {
    /// Opens a list of events such as `task-clock,{cycles,instructions}`. Those in braces count at the
    /// same moments, so their ratio is exact.
    pub fn open(events: &str, target: &Target) -> Result<Self> {
        let request = Request::new(events, target)?;
        let mut open = live::Counters::without_threads(request.capabilities, request.groups.clone());
        let mut units = 0..;
        request.for_each_scope(|scope| {
            let mut attach = |cpu| open.attach(units.next().unwrap_or_default(), scope, cpu);
            match scope {
                Scope::Cgroup(_) | Scope::Everything => {
                    request.cpus.iter().copied().map(Some).try_for_each(attach)
                }
                _ => attach(None),
            }
        })?;
        Ok(Self {
            events: request.groups.iter().flatten().map(|event| event.name.as_str().into()).collect(),
            open,
        })
    }

    /// Starts counting, or goes on from where it stopped.
    pub fn start(&mut self) -> Result<()> {
        self.open.set_enabled(true).map_err(Error::from_kernel)
    }

    /// Stops counting, and keeps the counts.
    pub fn stop(&mut self) -> Result<()> {
        self.open.set_enabled(false).map_err(Error::from_kernel)
    }

    /// The totals so far, in the order of the list.
    pub fn read(&self) -> Result<Vec<Count>> {
        let mut counts: Vec<Count> = self
            .events
            .iter()
            .map(|event| Count { event: Arc::clone(event), raw: 0, enabled: 0, running: 0 })
            .collect();
        // On a hybrid machine a thread has an event once for each kind of core, and each is always enabled.
        for unit in self.open.read().map_err(Error::from_kernel)?.chunk_by(|a, b| a.unit == b.unit) {
            let mut longest = vec![0; counts.len()];
            for &Reading { event, value, enabled, running, .. } in unit {
                counts[event].raw += value;
                counts[event].running += running;
                longest[event] = enabled.max(longest[event]);
            }
            counts.iter_mut().zip(longest).for_each(|(count, enabled)| count.enabled += enabled);
        }
        Ok(counts)
    }

    /// Counts while `work` runs, and returns its result and what was counted meanwhile. The counters
    /// are stopped afterwards.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> Result<(T, Vec<Count>)> {
        let before = self.read()?;
        self.start()?;
        let result = work();
        self.stop()?;
        Ok((result, self.read()?.iter().zip(&before).map(|(count, before)| count.since(before)).collect()))
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counters").field("events", &self.events).finish_non_exhaustive()
    }
}

impl Count {
    /// The event, as it was written.
    pub fn event(&self) -> &str {
        &self.event
    }

    /// The count, scaled up for the time in which the event had no hardware counter. `None` if it was
    /// due and never got one. Clocks count nanoseconds.
    pub fn value(&self) -> Option<u64> {
        match self.running >= self.enabled {
            true => Some(self.raw),
            false => (u128::from(self.raw) * u128::from(self.enabled))
                .checked_div(self.running.into())?
                .try_into()
                .ok(),
        }
    }

    /// The part of the time in which it was counted, from 0 to 1. Below 1, the value is an estimate.
    pub fn running(&self) -> f64 {
        if self.running >= self.enabled { 1.0 } else { self.running as f64 / self.enabled as f64 }
    }

    /// What was counted since an `earlier` reading of the same counter.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            event: Arc::clone(&self.event),
            raw: self.raw.saturating_sub(earlier.raw),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_scaled_and_one_that_never_ran_is_unknown() {
        let value = |raw, enabled, running| Count { event: "cycles".into(), raw, enabled, running }.value();
        assert_eq!(
            [value(7, 10, 10), value(7, 10, 5), value(0, 10, 0), value(0, 0, 0)],
            [Some(7), Some(14), None, Some(0)]
        );
    }
}
