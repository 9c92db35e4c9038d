//! The frames of one GL context.
//!
//! A frame runs from the return of one swap to the return of the next. Its queries are opened after the
//! first and closed before the second, so they hold exactly the program's commands, and not the HUD's.

use std::ffi::CStr;

use stallscope_gpu_channel::{
    self as channel, Api, Frame, MAX_COUNTERS, Message, Offer, Outbox, PORTABLE, SPAN, choose_counters,
    is_default_counter, names_counter,
};

use crate::driver::Driver;
use crate::gl::{self, Errors};
use crate::hud::Hud;
use crate::monitors::Monitors;
use crate::native::{self, Rotation};
use crate::queries::{QueryRing, prepare_softpipe};
use crate::window::WindowSystem;
use crate::{Session, clock};

pub(crate) struct Context {
    pub(crate) driver: Driver,
    pub(crate) errors: Errors,
    /// Our extension, where the driver has none.
    pub(crate) monitors: Option<Monitors>,
    /// The driver's string of extensions with ours added, once the program has asked for it.
    pub(crate) extensions: Option<&'static CStr>,
    /// The targets on which the program has a query open.
    pub(crate) program_targets: Vec<u32>,
    /// The targets that a display list uses. Its execution cannot be seen, so we never use them again.
    display_list_targets: Vec<u32>,
    /// The targets and names of the queries in the display list that is being compiled.
    compiling: Option<Vec<(u32, Option<u32>)>>,
    /// The driver's monitors that the program has open.
    pub(crate) open_monitors: Vec<u32>,
    pub(crate) outbox: Outbox,
    pub(crate) hud: Option<Hud>,
    /// Whether it has been destroyed, and lasts only until it is released.
    pub(crate) is_retired: bool,
    session: &'static Session,
    system: WindowSystem,
    query_rings: Vec<QueryRing>,
    rotation: Rotation,
    frame: Option<Frame>,
    /// The thread's CPU time when it was last added to the frame.
    cpu: u64,
    /// The thread on which it is current.
    tid: u64,
}

impl Context {
    /// The context must be current.
    pub(crate) fn new(session: &'static Session, system: WindowSystem) -> Self {
        let driver = Driver::of_current();
        session.channel.count_context();
        if driver.has_timestamps && gl::string(gl::RENDERER, None).contains("softpipe") {
            prepare_softpipe(driver);
        }
        Self {
            driver,
            errors: Errors::default(),
            monitors: Monitors::new(driver).filter(|_| !driver.has_monitors),
            extensions: None,
            program_targets: Vec::new(),
            display_list_targets: Vec::new(),
            compiling: None,
            open_monitors: Vec::new(),
            outbox: Outbox::new(&session.channel),
            hud: None,
            is_retired: false,
            session,
            system,
            query_rings: Vec::new(),
            rotation: Rotation::default(),
            frame: None,
            cpu: 0,
            tid: 0,
        }
    }

    fn choose_counters(&mut self) {
        let wanted = &self.session.settings.counters;
        let is_wanted =
            |group: &str, name: &str| wanted.iter().any(|wanted| names_counter(wanted, group, name));
        let portable = PORTABLE.iter().filter(|counter| {
            self.driver.counts(counter) && (is_default_counter(counter.name) || is_wanted("", counter.name))
        });
        let mut offers: Vec<(&str, &str)> = vec![("", SPAN.name)];
        self.query_rings.extend(self.driver.counts(&SPAN).then(|| QueryRing::new(0, SPAN.target)));
        for counter in portable {
            self.query_rings.push(QueryRing::new(offers.len(), counter.target));
            offers.push(("", counter.name));
        }
        let first = offers.len();
        let mut own =
            if self.driver.has_monitors && !wanted.is_empty() { native::catalog() } else { Vec::new() };
        own.retain(|counter| is_wanted(&counter.offer.group, &counter.offer.name));
        offers.extend(
            own.iter().map(|native::Counter { offer: Offer { group, name, .. }, .. }| {
                (group.as_str(), name.as_str())
            }),
        );

        let renderer = gl::string(gl::RENDERER, None);
        let (counters, problems) = choose_counters(&offers, wanted, &renderer);
        let kind = if self.driver.is_es { "" } else { "OpenGL " };
        self.outbox.notify(Message::Context(channel::Context {
            pid: std::process::id().into(),
            api: Api::Gl,
            version: format!("{}, {kind}{}", self.system.name(), gl::string(gl::VERSION, None)),
            renderer,
            counters,
            averaged: 0,
        }));
        problems.into_iter().for_each(|problem| self.outbox.notify(Message::Problem(problem)));
        own.truncate(MAX_COUNTERS - first);
        self.rotation = Rotation::new(own, first);
    }

    /// Before a swap.
    pub(crate) fn close_frame(&mut self) {
        if self.is_retired {
            return;
        }
        let Some(frame) = &mut self.frame else { return self.choose_counters() };
        self.rotation.close(frame);
        self.query_rings.iter_mut().rev().for_each(|ring| ring.close(frame));
        frame.swap = clock::now();
    }

    /// After a swap.
    pub(crate) fn open_frame(&mut self) {
        if self.is_retired {
            return;
        }
        // A query that failed to begin, or was deleted while it was open, is never ended.
        self.program_targets.retain(|target| {
            let mut open = 0;
            self.errors.attempt(|| self.driver.ask_target(*target, gl::CURRENT_QUERY, &mut open)) && open != 0
        });
        self.add_cpu_time();
        let (now, ended) = (clock::now(), self.frame.take());
        ended.inspect(|frame| self.outbox.frame(Frame { end: now, tid: self.tid, ..*frame }));
        self.collect_results();
        let frame = self.frame.insert(Frame {
            number: ended.map_or(0, |frame| frame.number + 1),
            start: now,
            ..Frame::default()
        });
        let program_targets: Vec<u32> = self
            .program_targets
            .iter()
            .chain(&self.display_list_targets)
            .copied()
            .chain(self.monitors.iter().flat_map(Monitors::targets))
            .collect();
        self.query_rings.iter_mut().for_each(|ring| ring.open(self.driver, frame, &program_targets));
        if let Err(name) = self.rotation.open(frame, !self.open_monitors.is_empty(), &mut self.errors) {
            self.outbox.notify(Message::Problem(format!(
                "The driver lists the counter `{name}`, but refuses to count it."
            )));
        }
    }

    fn collect_results(&mut self) {
        let mut send = |frame: u64, counter: usize, value: f64| {
            self.outbox.send(&Message::Reading { frame, counter: counter as u64, value });
        };
        self.driver.reading(|| {
            self.query_rings.iter_mut().for_each(|ring| ring.collect_results(self.driver, &mut send))
        });
        self.rotation.collect_results(&mut send);
    }

    fn add_cpu_time(&mut self) {
        let before = std::mem::replace(&mut self.cpu, clock::cpu());
        self.frame.iter_mut().for_each(|frame| frame.cpu += self.cpu.saturating_sub(before));
    }

    /// It has become current on the calling thread, or that thread goes on with it.
    pub(crate) fn enter(&mut self) {
        (self.cpu, self.tid) = (clock::cpu(), clock::tid());
        if let Some(frame) = &mut self.frame {
            self.query_rings.iter_mut().for_each(|ring| ring.resume(self.driver, frame));
            self.rotation.resume(frame, &mut self.errors);
        }
    }

    /// It is about to be released, perhaps for the last time.
    pub(crate) fn leave(&mut self) {
        self.add_cpu_time();
        self.rotation.suspend();
        self.query_rings.iter_mut().for_each(QueryRing::suspend);
        self.collect_results();
    }

    /// It is being destroyed, which the driver may carry out at any later call.
    pub(crate) fn retire(&mut self) {
        self.leave();
        (self.frame, self.query_rings, self.rotation, self.is_retired) =
            (None, Vec::new(), Rotation::default(), true);
    }

    /// Before the program uses or deletes the query `name`.
    pub(crate) fn give_up_name(&mut self, name: u32) {
        if let Some(frame) = &mut self.frame {
            self.query_rings.iter_mut().for_each(|ring| ring.give_up_name(name, frame));
        }
    }

    /// Whether a query of ours is open on `target`.
    pub(crate) fn holds(&self, target: u32) -> bool {
        self.query_rings.iter().any(|ring| ring.holds(target))
            || self.monitors.iter().any(|monitors| monitors.holds(target))
    }

    /// Ends the frame's query on `target`, which somebody else is about to use.
    pub(crate) fn end_own_query(&mut self, target: u32) {
        if let Some(frame) = &mut self.frame {
            self.query_rings
                .iter_mut()
                .filter(|ring| ring.holds(target))
                .for_each(|ring| ring.yield_to_program(frame));
        }
    }

    /// Before the program begins the query `name` on `target`, or without a name ends one.
    pub(crate) fn before_query(&mut self, target: u32, name: Option<u32>) {
        // Any call of ours would go into the list too.
        if let Some(queries) = &mut self.compiling {
            return queries.push((target, name));
        }
        self.end_own_query(target);
        self.monitors.iter_mut().for_each(|monitors| monitors.yield_to_program(target));
        self.program_targets.retain(|program_targets| *program_targets != target);
        self.program_targets.extend(name.map(|_| target));
        name.inspect(|name| self.give_up_name(*name));
    }

    /// Before the program begins to compile a display list, which may also be executed meanwhile.
    pub(crate) fn before_list(&mut self, is_executed: bool) {
        PORTABLE.iter().filter(|_| is_executed).for_each(|counter| self.end_own_query(counter.target));
        self.compiling.get_or_insert_default();
    }

    pub(crate) fn after_list(&mut self) {
        for (target, name) in self.compiling.take().unwrap_or_default() {
            self.before_query(target, name);
            self.display_list_targets
                .extend((!self.display_list_targets.contains(&target)).then_some(target));
        }
    }

    /// Before the program begins one of the driver's monitors.
    pub(crate) fn before_monitor(&mut self, monitor: u32) {
        self.frame.iter_mut().for_each(|frame| self.rotation.yield_to_program(frame));
        self.open_monitors.retain(|open| *open != monitor);
        self.open_monitors.push(monitor);
    }
}
