//! Compiles the libraries that are preloaded into programs for the target, so that the binary can carry them.
//!
//! Stable Cargo cannot depend on a built library. These need no crates but their channels, so a few calls of rustc do.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const FLAGS: [&str; 5] =
    ["--edition=2024", "--cap-lints=allow", "-Copt-level=2", "-Ccodegen-units=1", "-Cembed-bitcode=yes"];
/// Our own uses of our exports must not go to another preloaded library.
const LAYER_FLAGS: [&str; 4] =
    ["--crate-type=cdylib", "-Clto", "-Cstrip=debuginfo", "-Clink-arg=-Wl,-Bsymbolic-functions"];
/// It does without the standard library, is unwound through, must not be bound lazily from inside an allocator, and edits
/// its own symbol table.
const HEAP_LAYER_FLAGS: [&str; 3] =
    ["-Cpanic=abort", "-Cforce-unwind-tables", "-Clink-arg=-Wl,-z,now,-z,separate-code,--hash-style=both"];
const CHANNEL_FLAGS: [&str; 2] = ["--crate-type=rlib", "-Cforce-unwind-tables"];

fn compile(name: &str, dependency: Option<&str>, flags: &[&str]) -> Result<(), Box<dyn Error>> {
    let crate_name = |name: &str| format!("stallscope_{}", name.replace('-', "_"));
    let (source, out) = (Path::new("..").join(name).join("src"), env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed={}", source.display());
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(source.join("lib.rs")).args(FLAGS).args(flags).args(["--crate-name", &crate_name(name)]);
    rustc.args(["--target", &env::var("TARGET")?, "--out-dir", &out, "-L", &out]);
    rustc.args(dependency.map(|name| format!("--extern={}", crate_name(name))));
    rustc.args(env::var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("rustc cannot compile {name}").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    compile("channel", None, &CHANNEL_FLAGS)?;
    compile("gl-channel", Some("channel"), &CHANNEL_FLAGS)?;
    compile("heap-channel", Some("channel"), &CHANNEL_FLAGS)?;
    compile("gl-layer", Some("gl-channel"), &LAYER_FLAGS)?;
    compile("heap-layer", Some("heap-channel"), &[&LAYER_FLAGS[..], &HEAP_LAYER_FLAGS].concat())
}
