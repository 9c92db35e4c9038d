//! Grouping frames into the functions that views show.
//!
//! A function is its code, not its name: see [`instances`]. Frames without a name are grouped by the bounds of their
//! function where the unwind tables gave those, and otherwise by module and cause.

mod gather;
pub(crate) mod identity;
mod instances;

use rustc_hash::FxHashMap;
use stallscope_demangle::without_suffixes;
use stallscope_recording::{FrameId, Recording, Table};
use stallscope_types::{Language, MissReason};
use wildmatch::WildMatch;

use gather::Instances;
use identity::{Identity, qualifiers};

stallscope_recording::id! {
    /// Refers to a function.
    pub FunctionId
}

/// A function, or a range of code without a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// What to call it. If the profile has others of its name, parameters or a place in brackets tell it from them.
    pub name: String,
    /// The name of its module.
    pub module: String,
    /// Whether it runs in kernel mode.
    pub is_kernel: bool,
    /// What it is written in.
    pub language: Language,
    /// Why it has no real name.
    pub miss: Option<MissReason>,
    /// Other functions that have the same code, as when the linker has folded them.
    pub folded: Vec<String>,
    pub(crate) identity: Identity,
    /// How much of `name` comes before the parameters or the place.
    plain_length: usize,
}

impl Function {
    /// Its name without any parameters or place.
    pub fn plain_name(&self) -> &str {
        &self.name[..self.plain_length]
    }

    /// Whether it has one of these names, in which `*` matches anything. A compiler's suffix may be left out, and the
    /// name of a function that is folded with it will do.
    pub fn matches(&self, patterns: &[String]) -> bool {
        let is_exactly = |name: &String| {
            self.name == *name || without_suffixes(self.plain_name()) == name || self.folded.contains(name)
        };
        patterns
            .iter()
            .any(|pattern| is_exactly(pattern) || WildMatch::new(pattern).matches(self.plain_name()))
    }
}

/// One step of a stack as the source has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    /// The function.
    pub function: FunctionId,
    /// Whether the compiler merged it into its caller.
    pub inlined: bool,
}

/// The functions of a recording.
pub struct Functions {
    list: Table<FunctionId, Function>,
    /// For each frame, its inlined functions from the innermost, and last the one with the machine code.
    levels: Table<FrameId, Box<[Level]>>,
}

impl std::ops::Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.list[id]
    }
}

impl Functions {
    /// Groups the frames of `recording`.
    pub fn of(recording: &Recording) -> Self {
        let mut found = Instances::new(recording);
        let levels: Vec<Vec<usize>> = recording.frames.iter().map(|(id, _)| found.add_frame(id)).collect();

        let (mut groups, mut namesakes) = (FxHashMap::default(), Vec::<Vec<usize>>::new());
        for (index, (instance, (module, unnamed))) in found.all.iter().zip(&found.kinds).enumerate() {
            let key = (module.name(), module.is_kernel(), instance.name, *unnamed);
            let group = *groups.entry(key).or_insert(namesakes.len());
            namesakes.resize_with(namesakes.len().max(group + 1), Vec::new);
            namesakes[group].push(index);
        }
        let (mut list, mut ids) = (Table::default(), vec![FunctionId::default(); found.all.len()]);
        for namesakes in namesakes {
            let functions = instances::functions(&found.all, namesakes);
            let identities: Vec<&Identity> =
                functions.iter().map(|function| &found.all[function[0]].identity).collect();
            for (function, qualifier) in functions.iter().zip(qualifiers(&identities)) {
                let id = list.push(found.describe(function[0], &qualifier));
                function.iter().for_each(|instance| ids[*instance] = id);
            }
        }
        let levels = levels.iter().map(|levels| {
            let level = |(depth, instance): (usize, &usize)| Level {
                function: ids[*instance],
                inlined: depth + 1 < levels.len(),
            };
            levels.iter().enumerate().map(level).collect()
        });
        Self { list, levels: levels.collect() }
    }

    /// All of them.
    pub fn table(&self) -> &Table<FunctionId, Function> {
        &self.list
    }

    /// The levels of `frame`, innermost first. There is at least one.
    pub fn levels(&self, frame: FrameId) -> &[Level] {
        &self.levels[frame]
    }

    /// The function whose machine code holds `frame`.
    pub fn holding(&self, frame: FrameId) -> FunctionId {
        self.levels[frame].last().map(|level| level.function).unwrap_or_default()
    }
}

/// What to call all the unnamed code of a module.
pub(crate) fn unknown_name(module: &str, reason: MissReason) -> String {
    match module.trim_matches(['[', ']']) {
        "unknown" => format!("[unknown: {}]", reason.code()),
        "kernel.kallsyms" => "[unknown in kernel]".to_owned(),
        module => format!("[unknown in {module}]"),
    }
}
