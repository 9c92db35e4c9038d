//! Which runtime generated a process's code.

use std::path::Path;

use stallscope_types::Runtime;

use crate::Binary;

/// Each runtime with the prefixes of its files' names, and a function that it exports. An earlier one wins: Python
/// generates little code, and is embedded in much else.
const SIGNATURES: [(Runtime, &[&str], &str); 10] = [
    (Runtime::Art, &["libart.so"], "artAllocObjectFromCodeResolvedRosAlloc"),
    (Runtime::HotSpot, &["libjvm.so"], "JNI_CreateJavaVM"),
    (Runtime::Node, &["node", "libnode.so"], "node_module_register"),
    (Runtime::DotNet, &["libcoreclr.so"], "coreclr_initialize"),
    (Runtime::Erlang, &["beam.smp"], "erts_alloc_init"),
    (Runtime::Julia, &["libjulia.so"], "jl_init"),
    (Runtime::Ruby, &["ruby", "libruby"], "ruby_init"),
    (Runtime::Php, &["php", "libphp"], "php_module_startup"),
    (Runtime::Postgres, &["postgres"], "PostmasterMain"),
    (Runtime::Python, &["python", "libpython"], "Py_Initialize"),
];

/// The runtime of a process with these `libraries`. Its `program` is judged by its name only if it was not found.
pub fn runtime_of<'a>(
    program: Option<(&Path, &Binary)>,
    libraries: impl Iterator<Item = &'a Path>,
) -> Option<Runtime> {
    let by_name = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        SIGNATURES.iter().position(|(_, names, _)| names.iter().any(|start| name.starts_with(start)))
    };
    let mut found = Vec::from_iter(libraries.filter_map(by_name));
    match program {
        Some((_, binary)) if binary.is_found() => binary.for_each_exported_function(|name| {
            found.extend(SIGNATURES.iter().position(|(_, _, function)| function.as_bytes() == name));
        }),
        Some((path, _)) => found.extend(by_name(path)),
        None => {}
    }
    found.into_iter().min().map(|index| SIGNATURES[index].0)
}
