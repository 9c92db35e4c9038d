//! Compiles the GL layer for the target, so that the binary can carry it.
//!
//! Stable Cargo cannot depend on a built library. The layer and its channel need only the standard
//! library, so two calls of rustc do.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const FLAGS: [&str; 5] =
    ["--edition=2024", "--cap-lints=allow", "-Copt-level=2", "-Ccodegen-units=1", "-Cembed-bitcode=yes"];
/// Our own uses of our exports must not go to another preloaded library.
const LAYER_FLAGS: [&str; 3] = ["-Clto", "-Cstrip=debuginfo", "-Clink-arg=-Wl,-Bsymbolic-functions"];

fn compile(name: &str, kind: &str, flags: &[String]) -> Result<(), Box<dyn Error>> {
    let source = Path::new("..").join(name).join("src");
    println!("cargo::rerun-if-changed={}", source.display());
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(source.join("lib.rs")).args(FLAGS).args(flags);
    rustc.args(["--crate-name", &format!("stallscope_{}", name.replace('-', "_")), "--crate-type", kind]);
    rustc.args(["--target", &env::var("TARGET")?, "--out-dir", &env::var("OUT_DIR")?]);
    rustc.args(env::var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("rustc cannot compile {name}").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    compile("gl-channel", "rlib", &[])?;
    let channel =
        format!("--extern=stallscope_gl_channel={}/libstallscope_gl_channel.rlib", env::var("OUT_DIR")?);
    compile("gl-layer", "cdylib", &[&LAYER_FLAGS.map(str::to_owned)[..], &[channel]].concat())
}
