use std::fmt;
use std::time::{Duration, Instant};

use stallscope_perf::live::{Tap, TapOptions, Tapped};
use stallscope_perf::{CallChain, Task};

use crate::target::Request;
use crate::{Error, ErrorKind, Result, Target};

/// The longest that a record waits in a ring that is far from full, while someone waits for it.
pub(crate) const LATENCY: Duration = Duration::from_millis(10);

/// The settings of a [`Sampler`] that is yet to be opened.
#[derive(Clone, Debug)]
#[must_use]
pub struct SamplerBuilder {
    events: String,
    options: TapOptions,
}

/// Events that are sampled, and a ring buffer for each CPU. It starts out stopped.
///
/// ```no_run
/// # use std::time::Duration;
/// # use stallscope_events::{Record, Sampler, Target};
/// let mut sampler = Sampler::builder("cpu-clock").frequency(99).open(&Target::Machine)?;
/// sampler.start()?;
/// while let Some(record) = sampler.next_record(Duration::from_secs(1))? {
///     if let Record::Sample(sample) = record {
///         println!("{:?} at {:#x}", sample.tid(), sample.ip());
///     }
/// }
/// # Ok::<(), stallscope_events::Error>(())
/// ```
///
/// A record borrows from its sampler, so it cannot outlive the rings:
///
/// ```compile_fail,E0505
/// # use std::time::Duration;
/// # use stallscope_events::{Sampler, Target};
/// let mut sampler = Sampler::builder("cpu-clock").open(&Target::Machine)?;
/// let record = sampler.next_record(Duration::from_secs(1))?;
/// drop(sampler);
/// println!("{record:?}");
/// # Ok::<(), stallscope_events::Error>(())
/// ```
pub struct Sampler {
    pub(crate) tap: Tap,
    events: Vec<SampledEvent>,
    time: Duration,
}

#[derive(Debug)]
struct SampledEvent {
    name: String,
    tracepoint: Option<u64>,
}

/// What a [`Sampler`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum Record<'a> {
    /// A sample.
    Sample(Sample<'a>),
    /// Records did not fit in the rings.
    #[non_exhaustive]
    Lost {
        /// How many, since the last such report.
        count: u64,
    },
    /// The kernel has paused an event until its next tick, because it was sampled too often.
    #[non_exhaustive]
    Throttled {},
}

/// One sample of a thread's execution.
#[derive(Debug)]
pub struct Sample<'a> {
    event: &'a SampledEvent,
    time: Duration,
    cpu: u32,
    task: Task,
    ip: u64,
    period: u64,
    chain: Option<CallChain<'a>>,
    raw: &'a [u8],
}

impl SamplerBuilder {
    /// How many samples to take in each second on a CPU; 1000 by default. It does not apply to tracepoints
    /// and breakpoints, which give a sample each time, or to an event with its own `/period=N/`.
    pub fn frequency(mut self, hertz: u64) -> Self {
        self.options.frequency = hertz;
        self
    }

    /// Whether samples have [call chains](Sample::call_chain); not by default.
    pub fn call_chains(mut self, wanted: bool) -> Self {
        self.options.call_chains = wanted;
        self
    }

    /// The bytes in each CPU's ring, rounded up to a power of two; 256 KiB by default.
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.options.ring_bytes = bytes;
        self
    }

    /// Opens the events for `target`.
    pub fn open(&self, target: &Target) -> Result<Sampler> {
        let request = Request::new(&self.events, target)?;
        let events = request.groups.concat();
        if self.options.frequency == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a frequency of 0 gives no samples; make it 1 or more",
            ));
        } else if events.len() > request.groups.len() || events.iter().any(|event| event.modifiers.read) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a sampler takes no groups; list the events without braces and `:S`",
            ));
        }
        let sampled = events
            .iter()
            .map(|event| SampledEvent { name: event.name.clone(), tracepoint: event.tracepoint() })
            .collect();
        let mut tap = Tap::new(request.capabilities, events, &request.cpus, self.options)
            .map_err(Error::from_kernel)?;
        request.for_each_scope(|scope| tap.attach(scope))?;
        Ok(Sampler { tap, events: sampled, time: Duration::ZERO })
    }
}

impl Sampler {
    /// Begins with a list of events such as `cycles:u` or `sched:sched_switch,sched:sched_wakeup`.
    pub fn builder(events: &str) -> SamplerBuilder {
        SamplerBuilder {
            events: events.to_owned(),
            options: TapOptions { frequency: 1000, call_chains: false, ring_bytes: 256 << 10 },
        }
    }

    /// Starts sampling.
    pub fn start(&mut self) -> Result<()> {
        self.tap.set_enabled(true).map_err(Error::from_kernel)
    }

    /// Stops sampling. What is in the rings can still be read.
    pub fn stop(&mut self) -> Result<()> {
        self.tap.set_enabled(false).map_err(Error::from_kernel)
    }

    /// The next record, in order of time across all CPUs. `None` if there was none within `timeout`, or
    /// if the sampler is stopped and has none left.
    pub fn next_record(&mut self, timeout: Duration) -> Result<Option<Record<'_>>> {
        let started = Instant::now();
        while !self.tap.fill().map_err(Error::from_kernel)?
            && !self.tap.is_stopped()
            && started.elapsed() < timeout
        {
            self.tap
                .wait(None, LATENCY.min(timeout.saturating_sub(started.elapsed())))
                .map_err(Error::from_kernel)?;
        }
        Ok(self.take())
    }

    /// The next of the records that have been copied out of the rings.
    pub(crate) fn take(&mut self) -> Option<Record<'_>> {
        Some(match self.tap.take()? {
            Tapped::Sample(inner) => Record::Sample(Sample {
                event: self.events.get(inner.event)?,
                time: {
                    self.time = self.time.max(Duration::from_nanos(inner.time.0));
                    self.time
                },
                cpu: inner.cpu.unwrap_or_default().0,
                task: inner.task,
                ip: inner.ip.0,
                period: inner.period,
                chain: inner.chain,
                raw: inner.raw,
            }),
            Tapped::Lost(count) => Record::Lost { count },
            Tapped::Throttled => Record::Throttled {},
        })
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").field("events", &self.events).finish_non_exhaustive()
    }
}

impl<'a> Sample<'a> {
    /// The event, as it was written.
    pub fn event(&self) -> &'a str {
        &self.event.name
    }

    /// When it was taken, on `CLOCK_MONOTONIC`. It never goes back: one that reached its ring late has the time of
    /// the one before.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// The process that was running. `None` for an idle CPU, outside our pid namespace, and at the very end of an exit.
    pub fn pid(&self) -> Option<u32> {
        Some(self.task.pid.0).filter(|pid| pid.cast_signed() > 0)
    }

    /// The thread that was running, likewise.
    pub fn tid(&self) -> Option<u32> {
        Some(self.task.tid.0).filter(|tid| tid.cast_signed() > 0)
    }

    /// The address of the instruction.
    pub fn ip(&self) -> u64 {
        self.ip
    }

    /// How many occurrences of the event it stands for.
    pub fn period(&self) -> u64 {
        self.period
    }

    /// The instruction and its callers, innermost first, as far as frame pointers lead. Empty unless
    /// [`call_chains`](SamplerBuilder::call_chains) was set.
    pub fn call_chain(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.chain.into_iter().flat_map(|chain| chain.kernel().iter().chain(chain.user().iter()))
    }

    /// Its fields, if it comes from the tracepoint with that id.
    pub(crate) fn fields_of(&self, tracepoint: u64) -> Option<&'a [u8]> {
        (self.event.tracepoint == Some(tracepoint)).then_some(self.raw)
    }
}
