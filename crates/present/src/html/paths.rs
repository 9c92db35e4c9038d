//! A call tree in the form that the page sums samples over.

use rustc_hash::FxHashMap;
use serde::Serialize;
use stallscope_analyze::{Label, Profile};
use stallscope_types::Language;

use crate::text::shorten;

const LONGEST_NAME: usize = 90;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Name {
    name: String,
    /// The name without its least telling parts, if it is long.
    #[serde(skip_serializing_if = "Option::is_none")]
    short: Option<String>,
    /// Empty for what is no function.
    module: String,
    category: &'static str,
}

impl Name {
    pub(super) fn of(profile: &Profile<'_>, label: Label) -> Self {
        let function =
            if let Label::Function(level) = label { Some(&profile.functions[level.function]) } else { None };
        let category = match function.filter(|function| function.miss.is_none()) {
            None => "unknown",
            Some(function) if function.language != Language::Native => function.language.code(),
            Some(function) if function.module.contains(".so") || function.module.starts_with('[') => {
                "library"
            }
            Some(_) => "own",
        };
        Self::new(
            label.name(&profile.functions).into(),
            function.map(|function| function.module.clone()).unwrap_or_default(),
            category,
        )
    }

    pub(super) fn new(name: String, module: String, category: &'static str) -> Self {
        Self {
            short: (name.len() > LONGEST_NAME).then(|| shorten::function(&name, LONGEST_NAME)),
            name,
            module,
            category,
        }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Paths {
    names: Vec<Name>,
    steps: Vec<usize>,
    labels: Vec<usize>,
    #[serde(skip)]
    name_ids: FxHashMap<Name, usize>,
    #[serde(skip)]
    node_ids: FxHashMap<(Option<usize>, usize), usize>,
}

impl Paths {
    pub(super) fn name(&mut self, name: Name) -> usize {
        *self.name_ids.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() - 1
        })
    }

    /// Adds a tree, and returns where each node is. A node is the position of its parent, which comes before it, and
    /// its label. Paths of the same names are joined.
    pub(super) fn add(
        &mut self,
        nodes: impl IntoIterator<Item = (Option<usize>, Label)>,
        name_of: impl Fn(Label) -> Name,
    ) -> Vec<usize> {
        let (mut places, mut labels) = (Vec::new(), FxHashMap::default());
        for (parent, label) in nodes {
            let is_inlined = matches!(label, Label::Function(level) if level.inlined);
            let label = *labels
                .entry(label)
                .or_insert_with(|| 2 * self.name(name_of(label)) + usize::from(is_inlined));
            let parent = parent.map(|parent| places[parent]);
            places.push(*self.node_ids.entry((parent, label)).or_insert_with(|| {
                self.steps.push(parent.map_or(0, |parent| self.labels.len() - parent));
                self.labels.push(label);
                self.labels.len() - 1
            }));
        }
        places
    }

    pub(super) fn size(&self) -> usize {
        self.labels.len()
    }
}
