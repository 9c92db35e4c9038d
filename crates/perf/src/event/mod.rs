//! Events by name, in perf's syntax.

mod catalog;
mod syntax;
mod terms;

use perf_event_open_sys::bindings as sys;
use stallscope_types::Cpu;

pub use catalog::{Catalog, Kind};

use crate::{EventFormat, Rate};

/// The fields of an attribute that say what to count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The attribute's `type`.
    pub kind: u32,
    /// `config` to `config3`. A breakpoint's address and length are the second and third.
    pub config: [u64; 4],
    /// The accesses that a breakpoint watches for.
    pub access: u32,
    /// The CPUs on which it means this event, unless that is all of them.
    pub cpus: Option<Vec<Cpu>>,
}

impl Encoding {
    /// Whether every occurrence is sampled, unless a rate is given.
    pub fn is_discrete(&self) -> bool {
        matches!(self.kind, sys::PERF_TYPE_TRACEPOINT | sys::PERF_TYPE_BREAKPOINT)
    }

    /// Whether it needs one of a PMU's few counters, and so may be multiplexed with other events.
    pub fn is_multiplexed(&self) -> bool {
        !self.is_discrete() && self.kind != sys::PERF_TYPE_SOFTWARE
    }
}

/// What the letters after an event ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    /// `u`, `k` and `h`: count in user, kernel or hypervisor mode. With none, in all that are allowed.
    pub modes: [bool; 3],
    /// `H` and `G`: count in the host or in guests.
    pub machines: [bool; 2],
    /// `I`: not while idle.
    pub skip_idle: bool,
    /// `p` up to three times, or `P` for the most that works.
    pub precision: u8,
    /// `P`.
    pub most_precise: bool,
    /// `D`: pinned to a counter, and so never multiplexed.
    pub pinned: bool,
    /// `S`: read the group with each sample.
    pub read: bool,
    /// Beside its samples, record each time that a thread gets or loses a CPU. No letter asks for this.
    pub switches: bool,
}

/// An event that this machine can be asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// What to call it.
    pub name: String,
    /// One encoding, or on a hybrid machine one for each kind of core.
    pub encodings: Vec<Encoding>,
    /// Its modifiers.
    pub modifiers: Modifiers,
    /// Its own `period=` or `freq=`.
    pub rate: Option<Rate>,
    /// What to multiply its count by, and the unit that then results.
    pub scale: Option<(f64, String)>,
}

impl Event {
    /// Whether it counts nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.formats().any(|format| format.is_clock())
    }

    /// Whether it counts the cycles of a running core.
    pub fn is_cycles(&self) -> bool {
        self.formats().any(|format| format.is_cycles(&self.name))
    }

    fn formats(&self) -> impl Iterator<Item = EventFormat> {
        let format = |encoding: &Encoding| EventFormat {
            kind: encoding.kind,
            config: encoding.config[0],
            ..EventFormat::default()
        };
        self.encodings.iter().map(format)
    }

    /// Whether it happens only in kernel mode, and so stays at zero for a user who may not count there.
    pub fn happens_in_kernel(&self) -> bool {
        let scheduling = [
            sys::PERF_COUNT_SW_CONTEXT_SWITCHES,
            sys::PERF_COUNT_SW_CPU_MIGRATIONS,
            sys::PERF_COUNT_SW_CGROUP_SWITCHES,
        ]
        .map(u64::from);
        self.encodings.iter().any(|encoding| {
            encoding.kind == sys::PERF_TYPE_SOFTWARE && scheduling.contains(&encoding.config[0])
        })
    }

    /// The id of the tracepoint that it is, if it is one.
    pub fn tracepoint(&self) -> Option<u64> {
        self.encodings
            .iter()
            .find(|encoding| encoding.kind == sys::PERF_TYPE_TRACEPOINT)
            .map(|encoding| encoding.config[0])
    }

    /// Its encoding on `cpu`, if it exists there.
    pub fn on(&self, cpu: Cpu) -> Option<&Encoding> {
        self.encodings.iter().find(|encoding| encoding.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
    }
}

/// Events that count at the same moments. One alone is a group too.
pub type Group = Vec<Event>;

/// Why a list of events cannot be understood.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    /// Brackets or slashes do not pair up, or a part is empty or malformed.
    #[error("cannot read the event `{text}`: {expected}")]
    Syntax {
        /// The part at fault.
        text: String,
        /// What it should look like.
        expected: &'static str,
    },
    /// There is no such event, PMU or term.
    #[error("there is no {what} `{name}` on this machine; {}", match .similar {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => "`stallscope list` shows what there is".to_owned(),
    })]
    Unknown {
        /// Which of the three.
        what: &'static str,
        /// The name that was given.
        name: String,
        /// The nearest that exists.
        similar: Option<String>,
    },
    /// A term's value has more bits than its field.
    #[error("the value of `{term}` is too large; the most that fits is {most:#x}")]
    TooLarge {
        /// The term.
        term: String,
        /// Its largest value.
        most: u64,
    },
    /// Tracepoints are hidden from this user.
    #[error("`{0}` is no generic event, and tracepoints cannot be looked up without root; run with sudo")]
    NoTracefs(String),
}

fn unknown(what: &'static str, name: &str, known: impl IntoIterator<Item = String>) -> EventError {
    let distances = known
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&name.to_lowercase(), &candidate), candidate));
    let similar = distances.min().filter(|(distance, _)| *distance <= (name.len() / 3).max(2));
    EventError::Unknown { what, name: name.to_owned(), similar: similar.map(|(_, candidate)| candidate) }
}

fn syntax(text: &str, expected: &'static str) -> EventError {
    EventError::Syntax { text: text.to_owned(), expected }
}
