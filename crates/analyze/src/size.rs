//! How many frames an output would have, found without walking any stack.

use stallscope_recording::{StackId, Table};

use crate::{Profile, stack_table};

/// The size of an output that spells out stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// How many stacks it has.
    pub stacks: u64,
    /// Their frames, inlined functions included.
    pub frames: u64,
}

impl Size {
    /// Adds a stack of `depth` frames.
    pub fn add(&mut self, depth: u32) {
        self.stacks += 1;
        self.frames = self.frames.saturating_add(depth.into());
    }
}

impl FromIterator<u32> for Size {
    fn from_iter<I: IntoIterator<Item = u32>>(depths: I) -> Self {
        let mut size = Self::default();
        depths.into_iter().for_each(|depth| size.add(depth));
        size
    }
}

/// The number of frames in each stack of the recording, inlined functions included.
pub fn depths(profile: &Profile<'_>) -> Table<StackId, u32> {
    stack_table::inherit(profile.recording, |_, stack, above: Option<u32>| {
        above.unwrap_or(0).saturating_add(profile.functions.levels(stack.frame).len() as u32)
    })
}
