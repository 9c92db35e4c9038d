//! What we have put into one of the program's command buffers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use stallscope_gpu_channel::{Absence, Work};

use crate::queries::{Kind, Queries, Query};

/// What is known of a pass apart from its labels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub(crate) work: Work,
    /// The name of its render pass or its pipeline.
    pub(crate) object: Option<Arc<str>>,
    /// The width and the height of what it renders.
    pub(crate) area: Option<[u32; 2]>,
}

/// Something that happens in a command buffer. Labels and suspended passes run on from one buffer into the next, so marks are
/// paired only when they are submitted.
pub(crate) enum Mark {
    PushLabel(Arc<str>),
    PopLabel,
    /// A pass begins, with a timestamp if it could have one.
    Begin(Subject, Option<Query>),
    End {
        timestamp: Option<Query>,
        performance: Option<Query>,
    },
    Execute(Arc<Recorded>),
}

/// The kinds of query that miss some commands, each with the greatest reason.
#[derive(Clone, Default)]
pub(crate) struct Gaps(Vec<(Kind, Absence)>);

impl Gaps {
    pub(crate) fn add(&mut self, kind: Kind, reason: Absence) {
        match self.0.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, known)) => *known = reason.max(*known),
            None => self.0.push((kind, reason)),
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, reason)| self.add(*kind, *reason));
    }

    pub(crate) fn check(&self, kind: Kind) -> Result<(), Absence> {
        self.0.iter().find(|(known, _)| *known == kind).map_or(Ok(()), |(_, reason)| Err(*reason))
    }
}

/// One recording of a command buffer. It lasts until that is reset, and each of its submits has been read.
pub(crate) struct Recorded {
    pub(crate) marks: Vec<Mark>,
    pub(crate) queries: Queries,
    pub(crate) gaps: Gaps,
    /// Whether it resumes a pass that another buffer has suspended.
    pub(crate) resumes: bool,
    /// Whether it ends with a pass suspended.
    pub(crate) suspends: bool,
    /// Whether it has a dispatch that is known not to be empty.
    pub(crate) has_invocations: bool,
    /// How often it has been submitted.
    pub(crate) submissions: AtomicU64,
}

impl Recorded {
    pub(crate) fn new(queries: Queries) -> Self {
        let (marks, gaps, resumes, suspends, has_invocations, submissions) = Default::default();
        Self { marks, queries, gaps, resumes, suspends, has_invocations, submissions }
    }

    pub(crate) fn has_untimed_passes(&self) -> bool {
        self.marks.iter().any(|mark| matches!(mark, Mark::Begin(_, None)))
    }

    /// Whether it or a buffer that it executes has queries.
    pub(crate) fn has_queries(&self) -> bool {
        !self.queries.blocks.is_empty()
            || self.marks.iter().any(|mark| matches!(mark, Mark::Execute(inner) if inner.has_queries()))
    }
}
