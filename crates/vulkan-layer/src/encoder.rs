//! Putting queries into a command buffer while the program records it.
//!
//! Timestamps go around each pass, outside it. Statistics and occlusion are counted inside each subpass, or inside the
//! secondary buffers that fill it. That needs no `inheritedQueries`, and only a query that began in the same subpass can be
//! ended there when the program wants one of its own.

use std::sync::Arc;

use ash::vk;
use stallscope_gpu_channel::{Absence, MAX_PASSES, Work};

use crate::queries::{Kind, Pools, Queries, Query};
use crate::recorded::{Mark, Recorded, Subject};

const IN_SUBPASSES: [Kind; 2] = [Kind::Graphics, Kind::Occlusion];

/// What a subpass may hold.
#[derive(Clone, Copy)]
pub(crate) struct Contents {
    pub(crate) inline: bool,
    pub(crate) secondary: bool,
}

impl From<vk::SubpassContents> for Contents {
    fn from(contents: vk::SubpassContents) -> Self {
        Self {
            inline: contents != vk::SubpassContents::SECONDARY_COMMAND_BUFFERS,
            secondary: contents != vk::SubpassContents::INLINE,
        }
    }
}

/// A render pass instance, from its current subpass on.
pub(crate) struct Rendering {
    /// The mask of the views of each subpass.
    pub(crate) view_masks: Arc<[u32]>,
    pub(crate) subpass: usize,
    pub(crate) contents: Contents,
    pub(crate) resumes: bool,
    pub(crate) suspends: bool,
}

impl Rendering {
    pub(crate) fn new(view_masks: Arc<[u32]>, contents: Contents) -> Self {
        Self { view_masks, subpass: 0, contents, resumes: false, suspends: false }
    }
}

/// The queries that the program has open, or that its primary buffer may have.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProgramQueries {
    pub(crate) statistics: bool,
    pub(crate) occlusion: bool,
}

/// How a command buffer may be used.
pub(crate) struct Usage {
    pub(crate) family: u32,
    /// Whether it can be pending more than once.
    pub(crate) is_simultaneous: bool,
    pub(crate) is_secondary: bool,
    /// Whether our queries can be reset before each of its runs.
    pub(crate) allows_queries: bool,
    pub(crate) inherited_queries: ProgramQueries,
    /// The subpass that it continues.
    pub(crate) rendering: Option<Rendering>,
}

/// A command buffer that is being recorded. Each method is called on the thread that records it, in the place of the command
/// that its name tells.
pub(crate) struct Encoder {
    buffer: vk::CommandBuffer,
    recorded: Recorded,
    usage: Usage,
    program: ProgramQueries,
    open: Vec<(Kind, Query)>,
    passes: usize,
    /// The names of the pipelines that are bound for dispatches and for rays.
    pipelines: [Option<Arc<str>>; 2],
    /// Whether the queries of this subpass wait for its first draw. This and the next are for lavapipe; see `hooks::lavapipe`.
    is_deferred: bool,
    /// Whether state for drawing may have been set since the last draw.
    has_drawing_state: bool,
}

impl Encoder {
    pub(crate) fn begin(buffer: vk::CommandBuffer, pools: &Arc<Pools>, usage: Usage) -> Self {
        let (recorded, program) = (Recorded::new(Queries::new(pools)), usage.inherited_queries);
        let has_drawing_state = usage.is_secondary && pools.driver.is_lavapipe;
        let mut encoder = Self {
            buffer,
            recorded,
            usage,
            program,
            open: Vec::new(),
            passes: 0,
            pipelines: [None, None],
            is_deferred: false,
            has_drawing_state,
        };
        encoder.enter_subpass();
        encoder
    }

    pub(crate) fn end(mut self) -> Recorded {
        self.leave_subpass();
        self.recorded
    }

    fn performance(&self) -> Kind {
        Kind::Performance(self.usage.family)
    }

    fn reserve(&mut self, kind: Kind, count: u32) -> Result<Query, Absence> {
        match kind {
            Kind::Graphics | Kind::Compute if self.program.statistics => Err(Absence::Yielded),
            Kind::Occlusion if self.program.occlusion => Err(Absence::Yielded),
            Kind::Compute if self.has_drawing_state => Err(Absence::Uncountable),
            _ if !self.usage.allows_queries => Err(Absence::Uncountable),
            _ if self.passes > MAX_PASSES => Err(Absence::Dropped),
            _ => self.recorded.queries.take(kind, count).ok_or(Absence::Dropped),
        }
    }

    fn begin_query(&mut self, kind: Kind, views: u32) {
        if !self.recorded.queries.pools.counts(kind) {
            return;
        }
        let query = match self.reserve(kind, views) {
            Ok(query) => query,
            Err(reason) => return self.recorded.gaps.add(kind, reason),
        };
        let flags = if kind == Kind::Occlusion { vk::QueryControlFlags::PRECISE } else { Default::default() };
        // SAFETY: no query of this type is active, and this one is reset before each run.
        unsafe {
            self.recorded.queries.pools.driver.api.cmd_begin_query(
                self.buffer,
                query.pool,
                query.index,
                flags,
            )
        };
        self.open.push((kind, query));
    }

    fn end_query(&mut self, kind: Kind) -> Option<Query> {
        let (_, query) = self.open.swap_remove(self.open.iter().position(|(open, _)| *open == kind)?);
        // SAFETY: it is active, and began in this subpass or, like this call, outside any.
        unsafe { self.recorded.queries.pools.driver.api.cmd_end_query(self.buffer, query.pool, query.index) };
        Some(query)
    }

    /// Ends a query early, which leaves a gap.
    fn abandon(&mut self, kind: Kind, reason: Absence) {
        if self.end_query(kind).is_some() {
            self.recorded.gaps.add(kind, reason);
        }
    }

    fn timestamp(&mut self) -> Option<Query> {
        let query = self.reserve(Kind::Timestamp, 1).ok()?;
        // SAFETY: passes begin and end outside of render pass instances.
        unsafe { self.recorded.queries.pools.driver.timestamp(self.buffer, query.pool, query.index) };
        Some(query)
    }

    /// The driver's counters must not be active around a secondary buffer, nor across a suspension.
    fn begin_pass(&mut self, subject: Subject, is_self_contained: bool) {
        self.passes += 1;
        let timestamp = self.timestamp();
        self.recorded.marks.push(Mark::Begin(subject, timestamp));
        match is_self_contained {
            true => self.begin_query(self.performance(), 1),
            false => self.recorded.gaps.add(self.performance(), Absence::Uncountable),
        }
    }

    pub(crate) fn end_pass(&mut self) {
        self.end_query(Kind::Compute);
        let (performance, timestamp) = (self.end_query(self.performance()), self.timestamp());
        self.recorded.marks.push(Mark::End { timestamp, performance });
    }

    /// Nothing may come between the halves of a suspended pass, so such a buffer could not be reset between two runs.
    fn resume(&mut self) {
        if !std::mem::take(&mut self.recorded.suspends) {
            self.recorded.resumes = true;
            self.usage.allows_queries &= !self.usage.is_simultaneous;
        }
    }

    pub(crate) fn before_rendering(&mut self, subject: Subject, rendering: Rendering) {
        match rendering.resumes {
            true => self.resume(),
            false => self.begin_pass(
                subject,
                rendering.view_masks.len() == 1 && !rendering.contents.secondary && !rendering.suspends,
            ),
        }
        self.usage.rendering = Some(rendering);
    }

    pub(crate) fn enter_subpass(&mut self) {
        match self.recorded.queries.pools.driver.is_lavapipe {
            true => self.is_deferred = true,
            false => self.begin_counting(),
        }
    }

    pub(crate) fn before_draw(&mut self) {
        self.has_drawing_state = false;
        if std::mem::take(&mut self.is_deferred) {
            self.begin_counting();
        }
    }

    pub(crate) fn set_drawing_state(&mut self) {
        self.has_drawing_state = true;
    }

    /// The statistics of vertices must not be active when a mesh shader runs.
    pub(crate) fn before_meshes(&mut self) {
        if self.usage.rendering.is_some() {
            self.before_draw();
            self.abandon(Kind::Graphics, Absence::Uncountable);
        }
    }

    pub(crate) fn expect_invocations(&mut self) {
        self.recorded.has_invocations = true;
    }

    fn begin_counting(&mut self) {
        let Some(rendering) = self.usage.rendering.as_ref().filter(|it| it.contents.inline) else { return };
        match rendering.view_masks.get(rendering.subpass).map(|mask| mask.count_ones().max(1)) {
            Some(views) => IN_SUBPASSES.into_iter().for_each(|kind| self.begin_query(kind, views)),
            None => {
                IN_SUBPASSES.into_iter().for_each(|kind| self.recorded.gaps.add(kind, Absence::Uncountable))
            }
        }
    }

    pub(crate) fn leave_subpass(&mut self) {
        IN_SUBPASSES.into_iter().for_each(|kind| _ = self.end_query(kind));
    }

    pub(crate) fn after_next_subpass(&mut self, contents: Contents) {
        if let Some(rendering) = &mut self.usage.rendering {
            (rendering.subpass, rendering.contents) = (rendering.subpass + 1, contents);
        }
        self.enter_subpass();
    }

    pub(crate) fn after_rendering(&mut self) {
        match self.usage.rendering.take() {
            Some(Rendering { suspends: true, .. }) => self.recorded.suspends = true,
            _ => self.end_pass(),
        }
    }

    /// Returns whether a pass began, which the caller is to [end](Self::end_pass).
    pub(crate) fn before_dispatch(&mut self, work: Work) -> bool {
        if self.usage.rendering.is_some() {
            self.recorded.gaps.add(Kind::Compute, Absence::Uncountable);
            return false;
        }
        let object = self.pipelines[usize::from(work == Work::Rays)].clone();
        self.begin_pass(Subject { work, object, area: None }, true);
        if work == Work::Dispatch {
            self.begin_query(Kind::Compute, 1);
        }
        true
    }

    /// Commands that the device generates may be dispatches, which we cannot enclose.
    pub(crate) fn generated_commands(&mut self) {
        if self.usage.rendering.is_none() {
            [Kind::Compute, self.performance()]
                .into_iter()
                .for_each(|kind| self.recorded.gaps.add(kind, Absence::Uncountable));
        }
    }

    pub(crate) fn bind(&mut self, work: Work, pipeline: Option<Arc<str>>) {
        self.pipelines[usize::from(work == Work::Rays)] = pipeline;
    }

    /// Secondary buffers whose passes have no timestamps are timed as one. Returns whether that pass began.
    pub(crate) fn before_execute(&mut self, buffers: Vec<Arc<Recorded>>) -> bool {
        self.leave_subpass();
        self.has_drawing_state |=
            self.recorded.queries.pools.driver.is_lavapipe && self.usage.rendering.is_none();
        let is_pass = self.usage.rendering.is_none()
            && buffers.iter().any(|it| it.has_untimed_passes())
            && !buffers.iter().any(|it| it.resumes || it.suspends);
        if is_pass {
            self.begin_pass(Subject { work: Work::Secondary, object: None, area: None }, false);
        }
        for buffer in buffers {
            if buffer.resumes {
                self.resume();
            }
            self.recorded.suspends |= buffer.suspends;
            self.recorded.marks.push(Mark::Execute(buffer));
        }
        is_pass
    }

    /// Before the program begins a query of its own, or after it has ended one.
    pub(crate) fn program_query(&mut self, kind: vk::QueryType, is_open: bool) {
        let (ours, flag) = match kind {
            vk::QueryType::PIPELINE_STATISTICS => (Kind::Graphics, &mut self.program.statistics),
            vk::QueryType::OCCLUSION => (Kind::Occlusion, &mut self.program.occlusion),
            _ => return,
        };
        *flag = is_open;
        self.abandon(ours, Absence::Yielded);
    }

    pub(crate) fn mark(&mut self, mark: Mark) {
        self.recorded.marks.push(mark);
    }
}
