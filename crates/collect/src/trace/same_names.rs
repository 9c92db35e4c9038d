//! Telling apart the traced functions that share a name.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::Lines;
use stallscope_types::ElfAddress;

use super::probe_set::{Function, ProbeSet};

/// Gives each namesake the first of these that only it has: its parameters, its file, its line and its address.
/// DWARF is read only if a line is needed.
pub(super) fn qualify(probe_set: &mut ProbeSet) {
    let (all, mut lines) = (probe_set.functions.values(), FxHashMap::default());
    let qualifier = |function: &Function| {
        let namesakes = all.iter().filter(|other| other.traced.name == function.traced.name);
        let is_overloaded = namesakes.clone().any(|other| other.parameters != function.parameters);
        let parameters = if is_overloaded { function.parameters.as_str() } else { "" };
        let Some((image, start)) = function.place else { return parameters.to_owned() };
        let rivals: Vec<ElfAddress> = namesakes
            .filter(|other| other.parameters == function.parameters)
            .filter_map(|other| other.place)
            .filter_map(|place| (place.0 == image && place.1 != start).then_some(place.1))
            .collect();
        if rivals.is_empty() {
            return parameters.to_owned();
        }
        let binary = &probe_set.images[image].binary;
        let unique = |describe: &dyn Fn(ElfAddress) -> Option<String>| {
            describe(start).filter(|own| rivals.iter().all(|rival| describe(*rival).as_ref() != Some(own)))
        };
        let place = unique(&|start| binary.unit(start)).or_else(|| {
            let lines = lines.entry(image).or_insert_with(|| Lines::open(Arc::clone(binary))).as_ref()?;
            unique(&|start| declaration(lines, start))
        });
        format!("{parameters} [{}]", place.unwrap_or_else(|| format!("{:#x}", start.0)))
    };
    let qualifiers: Vec<String> = all.iter().map(qualifier).collect();
    for (function, qualifier) in probe_set.functions.values_mut().iter_mut().zip(qualifiers) {
        function.qualifier = qualifier;
    }
}

/// The name of the file and the line at which the function at `start` is declared.
fn declaration(lines: &Lines, start: ElfAddress) -> Option<String> {
    let declared = lines.at(start).pop()?.declaration;
    Some(format!("{}:{}", Path::new(&declared.file?).file_name()?.display(), declared.line?))
}
