//! A program's own wrappers of the allocator, such as `xmalloc`, `sqlite3DbMallocRaw` and `palloc0`. They say nothing about who
//! wants the memory.

use stallscope_recording::{Recording, StackId};

use super::Authors;
use crate::stack_table::caller_of;
use crate::{Function, Functions};

const PARTS: [&str; 6] = ["malloc", "calloc", "realloc", "palloc", "strdup", "alloczero"];
/// Their caller is sought in so many frames.
const DEEPEST: usize = 16;

pub(crate) fn is_wrapper(function: &Function) -> bool {
    let name = function.plain_name().rsplit("::").next().unwrap_or_default().to_lowercase();
    !function.language.is_managed()
        && (name.ends_with("alloc") || PARTS.iter().any(|part| name.contains(part)))
}

impl Authors {
    /// The innermost entry of `stack` with code of its best author that is no wrapper, or else with any code of that author.
    pub(crate) fn above_wrappers(
        &self,
        recording: &Recording,
        functions: &Functions,
        stack: StackId,
    ) -> StackId {
        let (author, first) = self.best[stack];
        let has_caller = |entry: &StackId| {
            let frame = recording.stacks[*entry].frame;
            let mut levels = functions.levels(frame).iter().zip(&self.levels[frame]);
            levels.any(|(level, own)| *own == author && !is_wrapper(&functions[level.function]))
        };
        let entries = std::iter::successors(Some(first), |entry| caller_of(&recording.stacks[*entry]));
        entries.take(DEEPEST).find(has_caller).unwrap_or(first)
    }
}
