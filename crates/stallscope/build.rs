//! Compiles the libraries that programs load, so that the binary can carry them.
//!
//! Stable Cargo cannot depend on a built library, so this runs another Cargo, in a folder of its own.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Our own uses of our exports must not go to another preloaded library. The Vulkan loader would unload a layer with each
/// instance, and its link to the recorder with it.
const GPU_FLAGS: &str = "-Clink-arg=-Wl,-Bsymbolic-functions,-z,nodelete";
/// It is also unwound through, must not be bound lazily from inside an allocator, and edits its own symbol table.
const HEAP_FLAGS: &str = "-Cforce-unwind-tables -Ccodegen-units=1 \
    -Clink-arg=-Wl,-Bsymbolic-functions,-z,now,-z,separate-code,--hash-style=both";

fn compile(layers: &[&str], profile: &str, flags: &str) -> Result<(), Box<dyn Error>> {
    let (out, target) = (env::var("OUT_DIR")?, env::var("TARGET")?);
    let build = Path::new(&out).join("layers");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--profile", profile, "--target", &target]);
    cargo.args(layers.iter().map(|layer| format!("--package=stallscope-{layer}")));
    cargo.env("CARGO_TARGET_DIR", &build).env("CARGO_BUILD_BUILD_DIR", &build);
    // Flags for the binary, such as a sanitizer's, do not suit a library that any program loads.
    cargo.env_remove("CARGO_ENCODED_RUSTFLAGS").env_remove("RUSTC_WORKSPACE_WRAPPER").env("RUSTFLAGS", flags);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        cargo.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")), linker);
    }
    if !cargo.status()?.success() {
        return Err(format!("cargo cannot compile {}", layers.join(" and ")).into());
    }
    for layer in layers {
        let file = format!("libstallscope_{}.so", layer.replace('-', "_"));
        fs::copy(build.join(&target).join(profile).join(&file), Path::new(&out).join(file))?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    for name in ["channel", "gpu-channel", "heap-channel", "gl-layer", "vulkan-layer", "heap-layer"] {
        println!("cargo::rerun-if-changed=../{name}");
    }
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    compile(&["gl-layer", "vulkan-layer"], "layer", GPU_FLAGS)?;
    compile(&["heap-layer"], "heap-layer", HEAP_FLAGS)
}
