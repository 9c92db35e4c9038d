//! The dependencies between sibling modules, and their strongly connected components.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::modules::Modules;

/// For each module and each sibling that it depends on, the references that make it so.
type Edges = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// Sibling modules that can all be reached from each other, with the edges among them.
pub(crate) struct Cycle(Edges);

impl Cycle {
    pub(crate) fn members(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "a cycle among {}", self.members().join(", "))?;
        for (from, targets) in &self.0 {
            for (to, references) in targets {
                // The uses of an imported name add nothing to its import.
                let is_import = |path: &str| path.starts_with("crate::") || path.starts_with("super::");
                let mut references: Vec<_> = references.iter().map(String::as_str).collect();
                references.sort_by_key(|path| !is_import(path));
                references.truncate(references.partition_point(|path| is_import(path)).max(1));
                writeln!(f, "    {from} -> {to}: {}", references.join(", "))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn cycles(modules: &Modules) -> Vec<Cycle> {
    let edges = sibling_edges(modules);
    let reach: BTreeMap<_, _> = edges.keys().map(|from| (from, reachable(&edges, from))).collect();
    let leads_to = |from: &String, to: &String| reach.get(from).is_some_and(|reached| reached.contains(to));
    let components: BTreeSet<Vec<&String>> = (reach.iter())
        .map(|(start, reached)| reached.iter().copied().filter(|other| leads_to(other, start)).collect())
        .collect();
    let within = |members: &[&String], from: &String| {
        let mut targets = edges[from].clone();
        targets.retain(|to, _| members.contains(&to));
        (from.clone(), targets)
    };
    (components.iter().filter(|members| !members.is_empty()))
        .map(|members| Cycle(members.iter().map(|from| within(members, from)).collect()))
        .collect()
}

fn sibling_edges(modules: &Modules) -> Edges {
    let mut edges = Edges::new();
    for (from, path, to) in modules.references() {
        // Where one path is a prefix of the other, the modules are ancestor and descendant.
        if let Some(level) = from.iter().zip(&to).position(|(a, b)| a != b) {
            let targets = edges.entry(from[..=level].join("::")).or_default();
            let references = targets.entry(to[..=level].join("::")).or_default();
            references.insert(format!("{} (in {})", path.join("::"), from.join("::")));
        }
    }
    edges
}

fn reachable<'a>(edges: &'a Edges, start: &'a String) -> BTreeSet<&'a String> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(from) = pending.pop() {
        let targets = edges.get(from).into_iter().flat_map(BTreeMap::keys);
        pending.extend(targets.filter(|to| reached.insert(*to)));
    }
    reached
}
