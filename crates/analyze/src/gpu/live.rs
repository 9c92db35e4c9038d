//! The latest frames, as graphs for the HUD.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use stallscope_recording::{Api, Gpu, GpuMetric};

use super::frames::Frame;
use super::joined::{Arrived, Joined};
use super::passes::titles;

/// How many frames a graph shows.
pub const GRAPH_POINTS: usize = 240;
/// The value beside a graph is the mean of this many of its last points.
const SMOOTHING: usize = 30;
const MAX_COUNTERS: usize = 8;
const MAX_SUBMITS: usize = 64 * GRAPH_POINTS;

/// What a graph measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The nanoseconds from swap to swap.
    Frame,
    /// Other nanoseconds.
    Time,
    /// A number.
    Count,
    /// A share from 0 to 1.
    Share,
}

/// One graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    /// Its name.
    pub title: String,
    /// What it measures.
    pub measure: Measure,
    /// Its values, oldest first, with gaps where there are none.
    pub points: Vec<Option<f64>>,
    /// The mean of the latest.
    pub value: Option<f64>,
    /// The highest.
    pub max: f64,
}

impl Graph {
    fn new(title: &str, measure: Measure, points: Vec<Option<f64>>) -> Self {
        let latest: Vec<f64> = points
            .iter()
            .rev()
            .flatten()
            .take(if measure == Measure::Share { 1 } else { SMOOTHING })
            .copied()
            .collect();
        let value = (!latest.is_empty()).then(|| latest.iter().sum::<f64>() / latest.len() as f64);
        Self {
            title: title.to_owned(),
            measure,
            value,
            max: points.iter().flatten().copied().fold(0.0, f64::max),
            points,
        }
    }
}

/// The time in each frame of the pass that has taken the most.
fn longest_pass(arrived: &Arrived) -> Option<Graph> {
    let passes =
        || arrived.submits.iter().flat_map(|submit| submit.passes.iter().map(|pass| (submit.frame, pass)));
    let (mut by_name, mut by_frame) =
        (FxHashMap::<u32, f64>::default(), FxHashMap::<Option<u64>, f64>::default());
    passes().for_each(|(_, pass)| *by_name.entry(pass.name).or_default() += pass.length as f64);
    let (name, _) = by_name.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    for (frame, pass) in passes().filter(|(_, pass)| pass.name == name) {
        *by_frame.entry(frame).or_default() += pass.length as f64;
    }
    let point = |frame: &Frame| {
        frame.span().map(|_| by_frame.get(&Some(frame.timing.number)).copied().unwrap_or(0.0))
    };
    Some(Graph::new(
        titles(&arrived.names).get(name as usize)?,
        Measure::Time,
        arrived.frames.iter().map(point).collect(),
    ))
}

/// What has arrived lately.
#[derive(Default)]
pub struct Recent {
    joined: Joined,
    /// The context that drew the most frames in the last interval that had any.
    shown: Option<u32>,
    /// The busiest GPU at each reading.
    busy: VecDeque<Option<f64>>,
}

impl Recent {
    /// Takes in an interval, and forgets what has scrolled out.
    pub fn add(&mut self, mut interval: Gpu) {
        let drawing = Vec::from_iter(interval.frames.iter().map(|frame| frame.context));
        self.joined.add(&mut interval);
        for arrived in self.joined.0.values_mut() {
            arrived.frames.drain(..arrived.frames.len().saturating_sub(GRAPH_POINTS));
            let oldest = arrived.frames.first().map_or(0, |frame| frame.timing.number);
            arrived.submits.retain(|submit| submit.frame >= Some(oldest));
            // A program may go on submitting, and never end its frame.
            arrived.submits.drain(..arrived.submits.len().saturating_sub(MAX_SUBMITS));
            arrived.compilations.clear();
            arrived.settle();
        }
        let count = |context: &u32| drawing.iter().filter(|own| *own == context).count();
        // Twice as many are needed to take over, so that the HUD does not flip between two windows.
        let score = |context: &u32| count(context) * if self.shown == Some(*context) { 2 } else { 1 };
        self.shown = self
            .joined
            .0
            .keys()
            .copied()
            .filter(|context| count(context) > 0)
            .max_by_key(score)
            .or(self.shown);
        for at_once in interval.devices.chunk_by(|a, b| a.to == b.to) {
            let busy = at_once
                .iter()
                .flat_map(|used| &used.metrics)
                .filter(|(metric, _)| *metric == GpuMetric::Busy);
            self.busy.extend(busy.map(|(_, share)| *share).reduce(f64::max).map(Some));
        }
        self.busy.drain(..self.busy.len().saturating_sub(GRAPH_POINTS));
    }

    /// Whether there has been a frame.
    pub fn has_frames(&self) -> bool {
        self.shown.is_some()
    }

    /// The times, and then the counters for whose names `is_wanted` holds.
    pub fn graphs(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Graph> {
        let Some(arrived @ Arrived { about: context, frames, .. }) =
            self.shown.and_then(|id| self.joined.0.get(&id))
        else {
            return Vec::new();
        };
        let graph = |title: &str, measure, value: &dyn Fn(&Frame) -> Option<f64>| {
            Graph::new(title, measure, frames.iter().map(value).collect())
        };
        let mut graphs = vec![
            graph("frame", Measure::Frame, &|frame| Some(frame.timing.length as f64)),
            graph("CPU time", Measure::Time, &|frame| Some(frame.timing.cpu as f64)),
            graph(if context.api == Api::Gl { "GPU span" } else { "GPU time" }, Measure::Time, &|frame| {
                frame.value(0).ok()
            }),
        ];
        graphs.extend(longest_pass(arrived));
        graphs.extend(
            (!self.busy.is_empty()).then(|| Graph::new("GPU busy", Measure::Share, self.busy.clone().into())),
        );
        let is_idle_default = |index: usize, name: &str| {
            name == "compute_invocations"
                && context.api == Api::Vulkan
                && frames.iter().all(|it| it.value(index).unwrap_or(0.0) == 0.0)
        };
        let counters = context
            .counters
            .iter()
            .enumerate()
            .skip(1)
            .filter(|(index, name)| is_wanted(name) && !is_idle_default(*index, name))
            .take(MAX_COUNTERS);
        graphs.extend(
            counters.map(|(index, name)| graph(name, Measure::Count, &|frame| frame.value(index).ok())),
        );
        graphs
    }
}
