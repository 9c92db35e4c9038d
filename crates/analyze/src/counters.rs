//! What the counters that were read with samples say about each function.

use rustc_hash::FxHashMap;
use stallscope_models::CYCLES;
use stallscope_recording::{EventId, Recording, Table};

use crate::{FunctionId, Profile};

/// One counter's part in one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    /// How much it grew.
    pub growth: u64,
    /// The samples that it was read with.
    pub samples: u64,
    /// The cycles of those samples. Groups are multiplexed, so this differs between counters.
    pub(crate) cycles: u64,
}

/// The charges of one function, or of a whole profile.
pub type Charges = FxHashMap<EventId, Charge>;

pub(crate) fn event_named(recording: &Recording, name: &str) -> Option<EventId> {
    recording.events.iter().find(|(_, event)| event.name == name).map(|(id, _)| id)
}

/// Whether `event` is there only for the top-down formulas.
pub fn is_internal(recording: &Recording, event: EventId) -> bool {
    let is_ours =
        recording.cpu_passes().any(|pass| pass.setup.origin == stallscope_recording::Origin::Stallscope);
    let mut counters = recording.cores.iter().flat_map(|core| &core.events);
    is_ours && counters.any(|(counter, name)| counter != CYCLES.name && *name == recording.events[event].name)
}

pub(crate) fn add(sum: &mut Charges, event: EventId, charge: Charge) {
    let sum = sum.entry(event).or_default();
    sum.growth = sum.growth.saturating_add(charge.growth);
    sum.cycles = sum.cycles.saturating_add(charge.cycles);
    sum.samples += charge.samples;
}

/// Each function's charges: those of the samples in its own code, inlined as `hot` has it.
pub fn charges(profile: &Profile<'_>, inlines: bool) -> Table<FunctionId, Charges> {
    let recording = profile.recording;
    let named_cycles =
        recording.cores.iter().flat_map(|core| &core.events).filter(|(counter, _)| counter == CYCLES.name);
    let cycle_events: Vec<EventId> =
        named_cycles.filter_map(|(_, name)| event_named(recording, name)).collect();
    let mut sums = profile.functions.table().map(|_| Charges::default());
    if profile.coverage.events.len() < 2 {
        return sums;
    }
    profile.for_each_sample(|sample| {
        let counted = || sample.counters.iter().copied().chain([(sample.event, sample.weight)]);
        let Some(level) = profile
            .levels(sample.stack)
            .find(|level| inlines || !level.inlined)
            .filter(|_| !sample.counters.is_empty())
        else {
            return;
        };
        let cycles =
            counted().find(|(event, _)| cycle_events.contains(event)).map_or(0, |(_, cycles)| cycles);
        counted().for_each(|(event, growth)| {
            add(&mut sums[level.function], event, Charge { growth, samples: 1, cycles })
        });
    });
    sums
}

/// The other counters of a sampled group, as columns beside the functions of `hot`.
pub struct Columns {
    /// Each counter with its growth in the whole profile.
    pub events: Vec<(EventId, u64)>,
    /// Each function's charges.
    pub charges: Table<FunctionId, Charges>,
}

/// The columns for `hot`. Top-down counters have a view of their own.
pub fn columns(profile: &Profile<'_>, inlines: bool) -> Columns {
    let (recording, charges) = (profile.recording, charges(profile, inlines));
    let is_column =
        |id: &EventId| recording.events[*id].name != profile.event.name && !is_internal(recording, *id);
    let total = |id: EventId| {
        Some((
            id,
            charges
                .values()
                .iter()
                .filter_map(|charges| Some(charges.get(&id)?.growth))
                .reduce(u64::saturating_add)?,
        ))
    };
    Columns {
        events: recording.events.iter().map(|(id, _)| id).filter(is_column).filter_map(total).collect(),
        charges,
    }
}
