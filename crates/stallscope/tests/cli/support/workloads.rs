//! Compiles each workload once for each set of flags, and keeps the result in the build directory.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The directory of the workloads' sources.
pub(crate) const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");
/// C and C++ are optimised and have no frame pointers, unless later flags say otherwise.
const C_FLAGS: &str = "-O2 -g -fomit-frame-pointer -Wall -D_GNU_SOURCE -pthread";

/// The command that compiles `source`, by its extension. `cc` names the compiler of C.
pub(super) fn compile_command(cc: &str, source: &str, output: &str, flags: &str) -> String {
    let path = format!("'{SOURCES}/{source}'");
    match source.rsplit('.').next().unwrap() {
        "c" => format!("{cc} {C_FLAGS} {path} -o {output} {flags}"),
        "cpp" => format!("c++ {C_FLAGS} {path} -o {output} {flags}"),
        "rs" => format!("rustc {path} -o {output} {flags}"),
        "java" => format!("javac {path} -d {output} {flags}"),
        _ => panic!("there is no compiler for {source}"),
    }
}

/// Changes whenever `command` could give another result: with the compiler, the source or a header.
fn cache_key(command: &str, source: &str) -> u64 {
    let compiler = command.split(' ').next().unwrap();
    let version = Command::new(compiler).arg("--version").output().unwrap().stdout;
    let mut inputs: Vec<PathBuf> =
        fs::read_dir(SOURCES).unwrap().map(|entry| entry.unwrap().path()).collect();
    inputs
        .retain(|path| path.ends_with(source) || path.extension().is_some_and(|extension| extension == "h"));
    inputs.sort();
    let mut hasher = DefaultHasher::new();
    (command, version).hash(&mut hasher);
    inputs.iter().for_each(|path| fs::read(path).unwrap().hash(&mut hasher));
    hasher.finish()
}

/// The compiled form of `source`. All tests share it, so copy it before you change or trace it.
///
/// It is compiled in an empty directory, so `flags` can name no file of a test's own.
pub(super) fn compiled(cc: &str, source: &str, flags: &str) -> PathBuf {
    let command = compile_command(cc, source, "output", flags);
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
    let path = cache.join(format!("{source}-{:016x}", cache_key(&command, source)));
    fs::create_dir_all(&cache).unwrap();
    let lock = fs::File::create(path.with_added_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !path.exists() {
        let scratch = tempfile::tempdir_in(&cache).unwrap();
        let mut shell = Command::new("sh");
        // Some workloads in Rust need an unstable flag.
        shell.args(["-ec", &command]).current_dir(&scratch).env("RUSTC_BOOTSTRAP", "1");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{command}\n{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(scratch.path().join("output"), &path).unwrap();
    }
    path
}
