//! An `ExportProfilesServiceRequest` of OpenTelemetry. It is made of the pprof profiles, whose tables become one dictionary.

mod messages;

use std::hash::Hash;
use std::io;

use rustc_hash::FxHashMap;

use super::Batch;
use crate::pprof::{self, compressed};
use messages::{
    AnyValue, Attribute, Dictionary, ExportProfilesServiceRequest, Function, KeyValue, Line, Link, Location,
    Mapping, Profile, Resource, ResourceProfiles, Sample, Scope, ScopeProfiles, Stack, ValueType,
};

const BUILD_ID: &str = "process.executable.build_id.gnu";

/// A table of the dictionary, in which no entry stands twice.
struct Table<T>(FxHashMap<T, u32>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::from_iter([(T::default(), 0)]))
    }
}

impl<T: Eq + Hash> Table<T> {
    fn enter(&mut self, entry: impl Into<T>) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(entry.into()).or_insert(next)
    }

    fn into_entries(self) -> Vec<T> {
        let mut entries = Vec::from_iter(self.0);
        entries.sort_unstable_by_key(|(_, index)| *index);
        entries.into_iter().map(|(entry, _)| entry).collect()
    }
}

#[derive(Default)]
struct Tables {
    strings: Table<String>,
    attributes: Table<Attribute>,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    locations: Table<Location>,
    stacks: Table<Stack>,
}

fn string_value(text: &str) -> Option<AnyValue> {
    Some(AnyValue { string: Some(text.to_owned()) })
}

/// What each id of a pprof table becomes. Those count from 1, and 0 is none.
fn by_id<T>(entries: &[T], enter: impl FnMut(&T) -> u32) -> Vec<u32> {
    std::iter::once(0).chain(entries.iter().map(enter)).collect()
}

impl Tables {
    /// A count of samples with a period of CPU time is what Pyroscope and Parca take for a CPU profile.
    fn add(&mut self, from: &pprof::messages::Profile) -> Profile {
        let text = |index: u64| from.strings[index as usize].as_str();
        let mappings = by_id(&from.mappings, |mapping| {
            let build_id = Some(text(mapping.build_id)).filter(|id| !id.is_empty());
            let attribute =
                build_id.map(|id| Attribute { key: self.strings.enter(BUILD_ID), value: string_value(id) });
            let attributes = Vec::from_iter(attribute.map(|attribute| self.attributes.enter(attribute)));
            self.mappings.enter(Mapping { file: self.strings.enter(text(mapping.file)), attributes })
        });
        let functions = by_id(&from.functions, |function| {
            let [name, file] = [function.name, function.file].map(|index| self.strings.enter(text(index)));
            self.functions.enter(Function { name, file })
        });
        let locations = by_id(&from.locations, |location| {
            let lines = location
                .lines
                .iter()
                .map(|it| Line { function: functions[it.function as usize], line: it.line });
            self.locations
                .enter(Location { mapping: mappings[location.mapping as usize], lines: lines.collect() })
        });
        let samples = Vec::from_iter(from.samples.iter().map(|sample| {
            let stack =
                Stack { locations: sample.locations.iter().map(|id| locations[*id as usize]).collect() };
            Sample { stack: self.stacks.enter(stack), values: sample.values[..1].to_vec() }
        }));
        let mut value_type = |it: &pprof::messages::ValueType| ValueType {
            kind: self.strings.enter(text(it.kind)),
            unit: self.strings.enter(text(it.unit)),
        };
        Profile {
            sample_type: from.sample_types.first().map(&mut value_type),
            period_type: from.period_type.as_ref().map(&mut value_type),
            samples,
            time_unix_nano: from.time_nanos.cast_unsigned(),
            duration_nano: from.duration_nanos,
            period: from.period,
        }
    }

    fn into_dictionary(self) -> Dictionary {
        Dictionary {
            mappings: self.mappings.into_entries(),
            locations: self.locations.into_entries(),
            functions: self.functions.into_entries(),
            links: vec![Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            strings: self.strings.into_entries(),
            attributes: self.attributes.into_entries(),
            stacks: self.stacks.into_entries(),
        }
    }
}

/// The request for `batch`, compressed.
pub fn body(batch: &Batch) -> io::Result<Vec<u8>> {
    let mut tables = Tables::default();
    let resource_profiles = Vec::from_iter(batch.profiles.iter().map(|part| {
        let labels = batch.labels(&part.service);
        let attributes =
            labels.map(|it| KeyValue { key: it.otlp.to_owned(), value: string_value(&it.value) }).collect();
        let scope =
            Some(Scope { name: "stallscope".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() });
        let scope_profiles = vec![ScopeProfiles { scope, profiles: vec![tables.add(&part.profile)] }];
        ResourceProfiles { resource: Some(Resource { attributes }), scope_profiles }
    }));
    compressed(&ExportProfilesServiceRequest {
        resource_profiles,
        dictionary: Some(tables.into_dictionary()),
    })
}
