//! The frames of language runtimes: which function of the user's own a stack is in, and on which line.
//!
//! This crate is internal to stallscope and has no stable API. It only reads the target, and trusts nothing that it
//! reads: every walk has a bound, and a frame that fails a check becomes a [gap](Frame::Gap) with its reason.
//!
//! To add a runtime, implement [`Runtime`] in a module of its own, and enter that in `RECOGNISERS`.

#![forbid(unsafe_code)]

mod frame;
mod hotspot;
mod memory;
mod program;
mod python;
mod runtime;

use std::sync::Arc;

pub use stallscope_bpf::sampler::PythonLayout;

pub use frame::{Frame, Function};
pub use memory::Memory;
pub use program::Program;
pub use runtime::{GeneratedCode, Moment, NativeFrame, NativeStack, Runtime};

/// The runtime in a file with this name, if it has the one that is looked for. The flag says that it is a process's
/// program, and not one of its libraries.
type Recogniser = fn(&str, bool, &Arc<dyn Program>) -> Option<Box<dyn Runtime>>;

const RECOGNISERS: [Recogniser; 2] = [python::recognise, hotspot::recognise];

/// The runtime in the `file` called `name`, if it has one that is supported. It is in no process
/// [yet](Runtime::loaded_at).
pub fn recognise(name: &str, is_program: bool, file: &Arc<dyn Program>) -> Option<Box<dyn Runtime>> {
    RECOGNISERS.iter().find_map(|recognise| recognise(name, is_program, file))
}
