//! Grouping frames into the functions that views show.
//!
//! Frames belong together if their name and their module's name agree, whichever file or pass they
//! came from. Frames without a name are grouped by the bounds of their function where the unwind
//! tables gave those, and otherwise by module and cause.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, FunctionName, Module, Recording, Symbol, Table, TextId};
use stallscope_types::MissReason;
use wildmatch::WildMatch;

stallscope_recording::id! {
    /// Refers to a function.
    pub FunctionId
}

/// A function, or a stretch of code without a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// What to call it. A C++ function has its parameters only if it has an overload in the profile.
    pub name: String,
    /// The name of its module.
    pub module: String,
    /// Whether it runs in kernel mode.
    pub is_kernel: bool,
    /// Why it has no real name.
    pub miss: Option<MissReason>,
    /// How much of `name` comes before the parameters.
    plain_length: usize,
}

impl Function {
    /// Its name without any parameters.
    pub fn plain_name(&self) -> &str {
        &self.name[..self.plain_length]
    }

    /// Whether it has one of these names, in which `*` matches anything.
    pub fn matches(&self, patterns: &[String]) -> bool {
        patterns
            .iter()
            .any(|pattern| self.name == *pattern || WildMatch::new(pattern).matches(self.plain_name()))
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Named(FunctionName),
    Unnamed(MissReason, Option<u64>),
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
        let mut list = Table::default();
        let mut ids: FxHashMap<(&str, bool, Key), FunctionId> = FxHashMap::default();
        let mut overloads: FxHashMap<(&str, TextId), Vec<(FunctionId, TextId)>> = FxHashMap::default();
        let module_names = recording.modules.iter().map(|(_, module)| module.name()).collect::<Table<_, _>>();
        let levels = recording.frames.iter().map(|(id, frame)| {
            let (module, module_name) = (&recording.modules[frame.module], module_names[frame.module]);
            let own = match recording.symbols[id] {
                Symbol::Named(name) => Key::Named(name),
                Symbol::Unnamed { miss, start } => Key::Unnamed(recording.miss(miss).reason, start),
            };
            let inlined =
                recording.lines[id].iter().filter_map(|location| Some((Key::Named(location.inlined?), true)));
            let level = |(key, inlined): (Key, bool)| {
                let function = *ids.entry((module_name, module.is_kernel(), key)).or_insert_with(|| {
                    let function = list.push(describe(recording, module, key));
                    if let Key::Named(name) = key {
                        overloads
                            .entry((module_name, name.name))
                            .or_default()
                            .push((function, name.parameters));
                    }
                    function
                });
                Level { function, inlined }
            };
            inlined.chain([(own, false)]).map(level).collect()
        });
        let levels = levels.collect();
        for (function, parameters) in
            overloads.into_values().filter(|overloads| overloads.len() > 1).flatten()
        {
            list[function].name.push_str(recording.text(parameters));
        }
        Self { list, levels }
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

fn describe(recording: &Recording, module: &Module, key: Key) -> Function {
    let (name, miss) = match key {
        Key::Named(function) if recording.text(function.name).is_empty() => {
            ("[unknown inlined function]".to_owned(), None)
        }
        Key::Named(function) => (recording.text(function.name).to_owned(), None),
        Key::Unnamed(reason, Some(start)) => (format!("{}+{start:#x}", module.name()), Some(reason)),
        Key::Unnamed(reason, None) => (unknown_name(module.name(), reason), Some(reason)),
    };
    Function {
        plain_length: name.len(),
        name,
        module: module.name().to_owned(),
        is_kernel: module.is_kernel(),
        miss,
    }
}
