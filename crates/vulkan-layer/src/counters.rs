//! Choosing what to count on a device.

use ash::vk;
use rustc_hash::FxHashMap;
use stallscope_gpu_channel::{MAX_COUNTERS, PORTABLE, Portable, SPAN, is_default_counter, names_counter};

use crate::adapter::Adapter;
use crate::performance::{self, Extension};

pub(crate) const COMPUTE_STATISTIC: vk::QueryPipelineStatisticFlags =
    vk::QueryPipelineStatisticFlags::COMPUTE_SHADER_INVOCATIONS;

/// Where the value of a counter comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Timestamps,
    /// The statistic with this bit, in subpasses.
    Graphics(u32),
    Occlusion,
    Compute,
    Driver,
}

pub(crate) struct Counter {
    pub(crate) group: String,
    pub(crate) name: String,
    pub(crate) origin: Origin,
    pub(crate) is_rate: bool,
}

/// The counters of one device, by their numbers.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) all: Vec<Counter>,
    /// For each family of queues, the driver's counters in the order of a query's results, each with its number.
    pub(crate) of_driver: FxHashMap<u32, Vec<(usize, performance::Counter)>>,
}

fn origin(counter: &Portable) -> Origin {
    match counter.statistic {
        0 => Origin::Occlusion,
        bit if bit == COMPUTE_STATISTIC.as_raw() => Origin::Compute,
        bit => Origin::Graphics(bit),
    }
}

/// The portable counters that `features` allow.
pub(crate) fn portable(features: &vk::PhysicalDeviceFeatures) -> impl Iterator<Item = &'static Portable> {
    let (occlusion, statistics) = (features.occlusion_query_precise, features.pipeline_statistics_query);
    PORTABLE
        .iter()
        .filter(move |it| vk::TRUE == if origin(it) == Origin::Occlusion { occlusion } else { statistics })
}

impl Counters {
    /// The span, and the portable counters that `features` allow and that are `wanted` or the default.
    pub(crate) fn portable(features: &vk::PhysicalDeviceFeatures, wanted: &[String]) -> Self {
        let is_chosen = |it: &&Portable| {
            is_default_counter(it.name)
                || origin(it) == Origin::Compute
                || wanted.iter().any(|wanted| names_counter(wanted, "", it.name))
        };
        let chosen = portable(features).filter(is_chosen).map(|it| (it.name, origin(it)));
        let counter = |(name, origin): (&str, Origin)| Counter {
            group: String::new(),
            name: name.to_owned(),
            origin,
            is_rate: false,
        };
        let all = [(SPAN.name, Origin::Timestamps)].into_iter().chain(chosen).map(counter).collect();
        Self { all, ..Self::default() }
    }

    /// Adds the driver's counters of `families` that are `wanted`, as far as they fit. Returns the others.
    pub(crate) fn add_drivers(
        &mut self,
        adapter: &Adapter,
        families: impl Iterator<Item = u32>,
        wanted: &[String],
    ) -> Vec<performance::Counter> {
        let mut left_out: Vec<performance::Counter> = Vec::new();
        let Some(extension) = (!wanted.is_empty()).then(|| Extension::of(adapter)).flatten() else {
            return left_out;
        };
        for family in families {
            let mut indices = Vec::new();
            for own in extension.catalog(family) {
                if !wanted.iter().any(|wanted| names_counter(wanted, &own.group, &own.name)) {
                    continue;
                }
                let is_same = |group: &str, name: &str| (group, name) == (&own.group, &own.name);
                let number =
                    self.all.iter().position(|it| is_same(&it.group, &it.name)).unwrap_or(self.all.len());
                indices.push(own.index);
                if number >= MAX_COUNTERS || !extension.fit_one_pass(family, &indices) {
                    indices.pop();
                    left_out.extend(
                        (!left_out.iter().any(|it| is_same(&it.group, &it.name))).then(|| own.clone()),
                    );
                    continue;
                } else if number == self.all.len() {
                    let (group, name) = (own.group.clone(), own.name.clone());
                    self.all.push(Counter { group, name, origin: Origin::Driver, is_rate: own.is_rate });
                }
                self.of_driver.entry(family).or_default().push((number, own));
            }
        }
        left_out
    }

    pub(crate) fn drop_drivers(&mut self) {
        self.all.retain(|counter| counter.origin != Origin::Driver);
        self.of_driver.clear();
    }

    pub(crate) fn has(&self, origin: Origin) -> bool {
        self.all.iter().any(|counter| counter.origin == origin)
    }

    /// The bits of the statistics that are counted in subpasses.
    pub(crate) fn graphics_statistics(&self) -> u32 {
        self.all.iter().map(|it| if let Origin::Graphics(bit) = it.origin { bit } else { 0 }).sum()
    }

    /// A bit for each counter for which `test` holds.
    pub(crate) fn mask(&self, test: impl Fn(&Counter) -> bool) -> u64 {
        self.all.iter().zip(0..).map(|(counter, number)| u64::from(test(counter)) << number).sum()
    }
}
