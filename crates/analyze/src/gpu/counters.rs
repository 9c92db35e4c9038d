//! Each counter over all frames, and over the submits of a context that has none.

use std::collections::BTreeMap;

use stallscope_recording::Absence;

use super::context::Context;

/// One counter.
#[derive(Clone, Debug, Default)]
pub struct Counter {
    /// Its name.
    pub name: String,
    /// The frames or submits for which it has a value.
    pub frames: u64,
    /// The least, the mean and the greatest of those.
    pub range: Option<[f64; 3]>,
    /// How many have none, for each reason.
    pub absent: BTreeMap<Absence, u64>,
}

impl Counter {
    fn add(&mut self, value: Result<f64, Absence>) {
        match value {
            Ok(value) => {
                self.frames += 1;
                let [least, mean, most] = self.range.unwrap_or([value; 3]);
                self.range =
                    Some([least.min(value), mean + (value - mean) / self.frames as f64, most.max(value)]);
            }
            Err(absence) => *self.absent.entry(absence).or_default() += 1,
        }
    }
}

/// Those of the frames of `contexts`, or of their submits if none has a frame.
pub(super) fn counters(contexts: &[Context]) -> Vec<Counter> {
    let (mut all, has_frames) =
        (Vec::<Counter>::new(), contexts.iter().any(|context| !context.frames.is_empty()));
    for context in contexts.iter().filter(|context| !has_frames || !context.frames.is_empty()) {
        for (index, name) in context.about.counters.iter().enumerate() {
            let place = all.iter().position(|known| known.name == *name).unwrap_or(all.len());
            all.resize(all.len().max(place + 1), Counter { name: name.clone(), ..Counter::default() });
            match has_frames {
                true => context.frames.iter().for_each(|frame| all[place].add(frame.value(index))),
                false => context.submits.iter().for_each(|submit| all[place].add(submit.value(index))),
            }
        }
    }
    all
}
