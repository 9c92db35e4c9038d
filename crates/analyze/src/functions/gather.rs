//! Gathering what the frames of a recording say about each instance of a function.

use rustc_hash::FxHashMap;
use stallscope_recording::{
    Declaration, FrameId, FunctionName, Location, Module, ModuleId, ModuleKind, Recording, Symbol, Table,
    TextId,
};
use stallscope_types::MissReason;

use super::identity::Identity;
use super::instances::Instance;
use super::{Function, unknown_name};

/// Why code has no name, and where it starts.
type Unnamed = (MissReason, Option<u64>);

/// What the frames of one [`Instance`] have in common, besides their build.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Code(u64),
    Source(FunctionName, Declaration),
    Unnamed(MissReason, Option<u64>),
}

/// A number for each module, which is the same for those whose addresses mean the same.
fn builds(recording: &Recording) -> Table<ModuleId, usize> {
    let mut numbers = FxHashMap::default();
    let number = |(index, module): (usize, &Module)| {
        let placed = if let ModuleKind::Kernel { text } = &module.kind {
            text.as_ref().map(|text| text.start)
        } else {
            None
        };
        let key = module.build_id.clone().map(|id| (module.name().to_owned(), id, placed));
        key.map_or(index, |key| *numbers.entry(key).or_insert(index))
    };
    recording.modules.values().iter().enumerate().map(number).collect()
}

/// The instances that the frames of a recording are in.
pub(super) struct Instances<'a> {
    recording: &'a Recording,
    builds: Table<ModuleId, usize>,
    indices: FxHashMap<(usize, Key), usize>,
    pub(super) all: Vec<Instance>,
    /// The module of each, and what is known of one without a name.
    pub(super) kinds: Vec<(&'a Module, Option<Unnamed>)>,
}

impl<'a> Instances<'a> {
    pub(super) fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            builds: builds(recording),
            indices: FxHashMap::default(),
            all: Vec::new(),
            kinds: Vec::new(),
        }
    }

    /// The instance of each level of a frame, innermost first.
    pub(super) fn add_frame(&mut self, frame: FrameId) -> Vec<usize> {
        let recording = self.recording;
        let (module, locations) = (recording.frames[frame].module, &recording.lines[frame]);
        let declared = |depth: usize| locations.get(depth).zip(recording.declarations[frame].get(depth));
        let mut levels = Vec::new();
        for (depth, name) in locations.iter().enumerate().filter_map(|(depth, at)| Some((depth, at.inlined?)))
        {
            let declaration = declared(depth).map(|(_, declaration)| *declaration).unwrap_or_default();
            levels.push(self.add(module, Key::Source(name, declaration), Some(name), declared(depth)));
        }
        let definition = recording.definitions[frame].as_ref();
        let (key, name) = match recording.symbols[frame] {
            Symbol::Named(name) => (
                definition.map_or(Key::Source(name, Declaration::default()), |code| Key::Code(code.start)),
                Some(name),
            ),
            Symbol::Unnamed { miss, start } => (Key::Unnamed(recording.miss(miss).reason, start), None),
        };
        let declared = declared(levels.len()).filter(|_| matches!(key, Key::Code(_)));
        let index = self.add(module, key, name, declared);
        let instance = &mut self.all[index];
        // Folded code has the name that fits its inlined functions only in the frames whose lines have been read.
        if let Some((definition, name)) = definition.zip(name)
            && (!instance.has_code() || declared.is_some() && instance.name != name.name)
        {
            (instance.name, instance.folded) = (name.name, definition.folded.clone());
            let identity = &mut instance.identity;
            (identity.start, identity.linker_name) = (Some(definition.start), Some(definition.linker_name));
            identity.parameters = recording.text(name.parameters).to_owned();
            identity.unit = recording.text(definition.unit).to_owned();
        }
        levels.push(index);
        levels
    }

    fn add(
        &mut self,
        module: ModuleId,
        key: Key,
        name: Option<FunctionName>,
        declared: Option<(&Location, &Declaration)>,
    ) -> usize {
        let (recording, build) = (self.recording, self.builds[module]);
        let index = *self.indices.entry((build, key)).or_insert_with(|| {
            let parameters = name.map_or("", |name| recording.text(name.parameters)).to_owned();
            let (name, identity) = (
                name.map_or(TextId::default(), |name| name.name),
                Identity {
                    parameters,
                    module: recording.modules[module].path.clone(),
                    ..Identity::default()
                },
            );
            self.all.push(Instance { build, name, identity, ..Instance::default() });
            let unnamed = if let Key::Unnamed(reason, start) = key { Some((reason, start)) } else { None };
            self.kinds.push((&recording.modules[module], unnamed));
            self.all.len() - 1
        });
        let instance = &mut self.all[index];
        if let Some((location, declaration)) = declared.filter(|_| !instance.is_declared) {
            let identity = &mut instance.identity;
            (instance.is_declared, instance.entry) = (declaration.line > 0, declaration.entry);
            let line = if instance.is_declared { declaration.line } else { location.line };
            instance.last_line = instance.last_line.max(line);
            // Code without a line keeps the file of whatever came before it.
            if line > 0 && (instance.is_declared || identity.line == 0 || line < identity.line) {
                let file =
                    if declaration.file == TextId::default() { location.file } else { declaration.file };
                (identity.file, identity.line) = (recording.text(file).to_owned(), line);
            }
        }
        index
    }

    pub(super) fn describe(&self, index: usize, qualifier: &str) -> Function {
        let (instance, (module, unnamed)) = (&self.all[index], self.kinds[index]);
        let name = match (unnamed, self.recording.text(instance.name)) {
            (None, "") => "[unknown inlined function]".to_owned(),
            (None, name) => name.to_owned(),
            (Some((_, Some(start))), _) => format!("{}+{start:#x}", module.name()),
            (Some((reason, None)), _) => unknown_name(module.name(), reason),
        };
        Function {
            plain_length: name.len(),
            name: name + qualifier,
            module: module.name().to_owned(),
            is_kernel: module.is_kernel(),
            language: module.language(),
            miss: unnamed.map(|(reason, _)| reason),
            folded: instance.folded.iter().map(|name| self.recording.text(*name).to_owned()).collect(),
            identity: instance.identity.clone(),
        }
    }
}
