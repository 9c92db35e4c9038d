//! The text being printed, and the limits on its length and on the work of printing it.

use super::Unprintable;
use crate::LONGEST_NAME;
use crate::itanium::tree::Tree;

/// Substitutions make a tree deeper than its text nests.
const DEEPEST: u32 = 1024;
/// Empty packs print nothing, so the limit on length does not bound the time.
const MAX_STEPS: u32 = 4 * LONGEST_NAME as u32;
/// Text that is written and then taken back costs time too.
const BYTES_PER_STEP: usize = 64;

pub(super) type Printed = Result<(), Unprintable>;

pub(super) struct Output<'t> {
    pub(super) tree: &'t Tree<'t>,
    pub(super) text: String,
    /// How many more lists of template arguments may be open before one is shortened to `<...>`.
    pub(super) template_levels: u32,
    /// Where the last length of an array ended, since the next of the same array follows without a space.
    pub(super) array_end: Option<usize>,
    depth: u32,
    steps: u32,
}

impl<'t> Output<'t> {
    pub(super) fn new(tree: &'t Tree<'t>, template_levels: u32) -> Self {
        Self { tree, text: String::with_capacity(256), template_levels, array_end: None, depth: 0, steps: 0 }
    }

    pub(super) fn write(&mut self, text: &str) -> Printed {
        if self.text.len() + text.len() > LONGEST_NAME {
            return Err(Unprintable::TooLarge);
        }
        self.steps += (text.len() / BYTES_PER_STEP) as u32;
        self.text.push_str(text);
        Ok(())
    }

    pub(super) fn write_number(&mut self, number: usize) -> Printed {
        self.write(&number.to_string())
    }

    pub(super) fn last_byte(&self) -> u8 {
        self.text.as_bytes().last().copied().unwrap_or(0)
    }

    /// Every loop that follows links in the tree calls this.
    pub(super) fn step(&mut self) -> Printed {
        self.steps += 1;
        if self.steps > MAX_STEPS { Err(Unprintable::TooLarge) } else { Ok(()) }
    }

    /// Every recursion passes through here.
    pub(super) fn descend(&mut self, print: impl FnOnce(&mut Self) -> Printed) -> Printed {
        self.step()?;
        if self.depth == DEEPEST {
            return Err(Unprintable::TooLarge);
        }
        self.depth += 1;
        let printed = print(self);
        self.depth -= 1;
        printed
    }
}
