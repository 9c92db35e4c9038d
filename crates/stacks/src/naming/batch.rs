//! Collecting the names of frames.

use rustc_hash::FxHashMap;
use stallscope_binaries::{FunctionSymbol, demangle};
use stallscope_recording::{Definition, FrameId, FunctionName, Names, NamesBuilder};

/// A batch of names in which each linker's name is demangled once.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) names: NamesBuilder,
    functions: FxHashMap<String, FunctionName>,
}

impl Batch {
    pub(super) fn function(&mut self, raw: &str) -> FunctionName {
        self.functions.get(raw).copied().unwrap_or_else(|| {
            let demangled = demangle(raw);
            let function = self.names.function(&demangled.name, &demangled.parameters);
            *self.functions.entry(raw.to_owned()).or_insert(function)
        })
    }

    pub(super) fn name(&mut self, frame: FrameId, symbol: &FunctionSymbol<'_>) {
        let function = self.function(&symbol.name);
        self.names.named(frame, function);
        let Some(start) = symbol.start else { return };
        let folded = symbol.folded_names().iter().map(|name| self.names.text(name)).collect();
        let unit = self.names.text(symbol.unit.as_deref().unwrap_or_default());
        self.names.defined(
            frame,
            Definition { start, linker_name: crc32fast::hash(symbol.name.as_bytes()), unit, folded },
        );
    }

    pub(super) fn take(&mut self) -> Names {
        self.functions.clear();
        self.names.take()
    }
}
