//! The portable counters, each with a ring of queries.
//!
//! A query is used again only once its result is known to be there, because some drivers wait for the
//! GPU when one that is still pending is begun or deleted. And none is open while its context is not
//! current, because Mesa corrupts its heap when such a context is destroyed. So a frame in which the program
//! switches contexts is counted in parts.

use std::collections::VecDeque;

use stallscope_gpu_channel::{Frame, SPAN};

use crate::driver::Driver;
use crate::{clock, gl};

/// How many frames a counter may be behind the program.
pub(crate) const MAX_PENDING_FRAMES: usize = 8;
/// A frame with more parts than this is not counted.
pub(crate) const MAX_PARTS: usize = 32;

/// Whether two targets cannot have open queries at once.
pub(crate) fn collide(one: u32, other: u32) -> bool {
    let occlusion = [gl::SAMPLES_PASSED, gl::ANY_SAMPLES_PASSED, gl::ANY_SAMPLES_PASSED_CONSERVATIVE];
    one != SPAN.target && (one == other || (occlusion.contains(&one) && occlusion.contains(&other)))
}

/// The GL queries behind a [`Query`].
#[derive(Clone, Copy)]
enum QueryNames {
    Count(u32),
    /// Two timestamps. Unlike a timer query, those can overlap the program's own.
    Span([u32; 2]),
    /// One timestamp, for a span that starts on the CPU's clock.
    SpanEnd(u32),
}

impl QueryNames {
    fn all(&self) -> &[u32] {
        match self {
            Self::Count(name) | Self::SpanEnd(name) => std::slice::from_ref(name),
            Self::Span(names) => names,
        }
    }
}

fn new_name(driver: Driver) -> u32 {
    let mut name = 0;
    // SAFETY: there is room for the one name that is asked for.
    unsafe { (if driver.is_es { gl::glGenQueriesEXT } else { gl::glGenQueries })(1, &mut name) };
    name
}

/// One counter over one range of GL commands.
pub(crate) struct Query {
    pub(crate) target: u32,
    driver: Driver,
    names: QueryNames,
    /// When a span began, on the CPU's clock.
    begun: u64,
}

impl Query {
    pub(crate) fn new(driver: Driver, target: u32) -> Self {
        let name = new_name(driver);
        let names = if target == SPAN.target {
            QueryNames::Span([name, new_name(driver)])
        } else {
            QueryNames::Count(name)
        };
        Self { target, driver, names, begun: 0 }
    }

    /// A flush in every frame would cost too much, so the CPU's clock stands in for a first timestamp
    /// that needs one.
    fn for_frames(driver: Driver, target: u32) -> Self {
        if driver.has_late_timestamps && target == SPAN.target {
            Self { target, driver, names: QueryNames::SpanEnd(new_name(driver)), begun: 0 }
        } else {
            Self::new(driver, target)
        }
    }

    pub(crate) fn delete(self) {
        let delete = if self.driver.is_es { gl::glDeleteQueriesEXT } else { gl::glDeleteQueries };
        let names = self.names.all();
        // SAFETY: there are as many names as are stated.
        unsafe { delete(names.len() as i32, names.as_ptr()) };
    }

    fn stamp(&self, name: u32) {
        (if self.driver.is_es { gl::glQueryCounterEXT } else { gl::glQueryCounter })(name, self.target);
    }

    /// A timestamp that later commands cannot delay.
    fn stamp_now(&self, name: u32) {
        self.stamp(name);
        if self.driver.has_late_timestamps {
            gl::glFlush();
        }
    }

    pub(crate) fn begin(&mut self) {
        match self.names {
            QueryNames::Count(name) => gl::glBeginQuery(self.target, name),
            QueryNames::SpanEnd(_) => self.begun = clock::now(),
            QueryNames::Span([first, _]) => {
                self.begun = clock::now();
                self.stamp_now(first);
            }
        }
    }

    pub(crate) fn end(&self) {
        match self.names {
            QueryNames::Count(_) => gl::glEndQuery(self.target),
            QueryNames::SpanEnd(last) => self.stamp(last),
            QueryNames::Span([_, last]) => self.stamp_now(last),
        }
    }

    fn ask(&self, name: u32, what: u32) -> u64 {
        let (mut short, mut long) = (0, 0);
        match (self.driver.is_es, self.driver.has_timestamps && what == gl::QUERY_RESULT) {
            (false, false) => gl::glGetQueryObjectuiv(name, what, &mut short),
            (false, true) => gl::glGetQueryObjectui64v(name, what, &mut long),
            (true, false) => gl::glGetQueryObjectuivEXT(name, what, &mut short),
            (true, true) => gl::glGetQueryObjectui64vEXT(name, what, &mut long),
        }
        long | u64::from(short)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.names.all().iter().rev().all(|name| self.ask(*name, gl::QUERY_RESULT_AVAILABLE) != 0)
    }

    /// Waits unless it is ready. A span over which the GPU's clock jumped has no value. GLES has a flag
    /// for that, but reading the flag would clear it for the program.
    pub(crate) fn value(&self) -> Option<u64> {
        let result = |name: u32| self.ask(name, gl::QUERY_RESULT);
        let span = match self.names {
            QueryNames::Count(name) => return Some(result(name)),
            QueryNames::SpanEnd(last) => result(last).checked_sub(self.begun)?,
            QueryNames::Span([first, last]) => result(last).checked_sub(result(first))?,
        };
        (span / 2 <= clock::now() - self.begun).then_some(span)
    }
}

/// softpipe counts samples only while its count of open queries is not zero, and subtracts one for each
/// timestamp. Ours would bring it to zero under an open query, the program's too, unless it is far below.
pub(crate) fn prepare_softpipe(driver: Driver) {
    let mut query = Query::new(driver, SPAN.target);
    for _ in 0..32 {
        query.begin();
        query.end();
    }
    query.delete();
}

/// The last frame whose span began on the CPU's clock, and when it was drawn.
#[derive(Default)]
struct LastDrawn(Option<(u64, u64)>);

impl LastDrawn {
    /// The next span without the time that went to the frame before, if that is known.
    fn trim(&mut self, frame: u64, begun: u64, span: u64) -> Option<u64> {
        let end = begun + span;
        let Some((before, drawn)) = self.0.replace((frame, end)) else { return Some(span) };
        (before + 1 == frame).then(|| span.min(end.saturating_sub(drawn)))
    }
}

/// The queries of one counter, which are reused from frame to frame.
pub(crate) struct QueryRing {
    number: usize,
    target: u32,
    free: Vec<Query>,
    /// The parts of this frame that have ended, and the one that has not.
    parts: Vec<Query>,
    open: Option<Query>,
    /// The parts of each earlier frame, after its number unless it was cut short.
    pending: VecDeque<(Option<u64>, Vec<Query>)>,
    last_drawn: LastDrawn,
}

impl QueryRing {
    pub(crate) fn new(number: usize, target: u32) -> Self {
        Self {
            number,
            target,
            free: Vec::new(),
            parts: Vec::new(),
            open: None,
            pending: VecDeque::new(),
            last_drawn: LastDrawn::default(),
        }
    }

    /// `taken` has the targets on which the program has a query open.
    pub(crate) fn open(&mut self, driver: Driver, frame: &mut Frame, taken: &[u32]) {
        if taken.iter().any(|target| collide(self.target, *target)) {
            frame.yielded |= 1 << self.number;
        } else if self.pending.len() >= MAX_PENDING_FRAMES {
            frame.dropped |= 1 << self.number;
        } else {
            self.begin(driver);
        }
    }

    fn begin(&mut self, driver: Driver) {
        self.open.insert(self.free.pop().unwrap_or_else(|| Query::for_frames(driver, self.target))).begin();
    }

    fn end(&mut self) {
        self.parts.extend(self.open.take().inspect(Query::end));
    }

    pub(crate) fn suspend(&mut self) {
        if self.target != SPAN.target {
            self.end();
        }
    }

    pub(crate) fn resume(&mut self, driver: Driver, frame: &mut Frame) {
        if self.parts.len() >= MAX_PARTS {
            self.yield_to_program(frame);
        } else if !self.parts.is_empty() && self.open.is_none() {
            self.begin(driver);
        }
    }

    /// Returns the counter's bit if it was counting.
    fn finish(&mut self, frame: Option<u64>) -> u64 {
        self.end();
        if self.parts.is_empty() {
            return 0;
        }
        self.pending.push_back((frame, std::mem::take(&mut self.parts)));
        1 << self.number
    }

    pub(crate) fn close(&mut self, frame: &mut Frame) {
        frame.asked |= self.finish(Some(frame.number));
    }

    pub(crate) fn yield_to_program(&mut self, frame: &mut Frame) {
        frame.yielded |= self.finish(None);
    }

    pub(crate) fn holds(&self, target: u32) -> bool {
        self.open.is_some() && collide(self.target, target)
    }

    /// In a compatibility context a program may use a name that it never generated, and that we did.
    pub(crate) fn give_up_name(&mut self, name: u32, frame: &mut Frame) {
        let has_it = |query: &Query| query.names.all().contains(&name);
        if self.parts.iter().chain(&self.open).any(has_it) {
            self.yield_to_program(frame);
        }
        let index = self.pending.iter().position(|(_, parts)| parts.iter().any(has_it));
        let pending =
            index.and_then(|index| self.pending.remove(index)).into_iter().flat_map(|(_, parts)| parts);
        self.free.extract_if(.., |query| has_it(query)).chain(pending).for_each(Query::delete);
    }

    /// Passes each result that has arrived to `send`, after its frame and its counter.
    pub(crate) fn collect_results(&mut self, driver: Driver, send: &mut impl FnMut(u64, usize, f64)) {
        while self.pending.len() > driver.poll_delay_frames
            && let Some((frame, parts)) =
                self.pending.pop_front_if(|(_, parts)| parts.iter().all(Query::is_ready))
        {
            if let Some(frame) = frame
                && let Some(value) = self.value(frame, &parts)
            {
                send(frame, self.number, value);
            }
            self.free.extend(parts);
        }
        // Polling flushes the newest timestamp, which would otherwise be taken after the next frame's commands.
        if driver.has_late_timestamps && self.target == SPAN.target && self.pending.len() > 1 {
            self.pending.back().into_iter().flat_map(|(_, parts)| parts).for_each(|span| _ = span.is_ready());
        }
    }

    fn value(&mut self, frame: u64, parts: &[Query]) -> Option<f64> {
        match parts {
            [span @ Query { names: QueryNames::SpanEnd(_), .. }] => {
                Some(self.last_drawn.trim(frame, span.begun, span.value()?)? as f64)
            }
            _ => parts.iter().map(|part| Some(part.value()? as f64)).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_from_the_cpus_clock_starts_no_sooner_than_the_frame_before_is_drawn() {
        let mut last = LastDrawn::default();
        let spans = [(0, 100, 50), (1, 110, 70), (2, 200, 10), (5, 300, 40), (6, 310, 35)];
        assert_eq!(
            spans.map(|(frame, begun, span)| last.trim(frame, begun, span)),
            [Some(50), Some(30), Some(10), None, Some(5)]
        );
    }
}
