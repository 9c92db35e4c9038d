//! The library that is preloaded into OpenGL programs, to measure their frames.
//!
//! ```text
//! program -> dlsym, hooks -> current -> context -> queries, native   readings for the recorder
//!                                               -> monitors          our GL_AMD_performance_monitor
//!                                               -> hud
//! ```
//!
//! Three rules hold throughout. Nothing waits for the GPU or for the recorder. The program sees the GL
//! state that it would see without us. And until it makes a context current, nothing happens at all.
#![allow(unsafe_code)]

mod context;
mod current;
mod dlsym;
mod driver;
mod gl;
mod hooks;
mod hud;
mod linker;
mod list;
mod monitors;
mod native;
mod queries;
mod window;

use stallscope_gpu_channel::{Session, clock, contain_panics, session};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = list::run_if_asked;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = current::release_rings;
