//! Text, JSON and exports, all drawn from the tables of `stallscope-analyze`.
//!
//! This crate is internal to stallscope and has no stable API. Names, paths and thread names come
//! from the target, so each passes through [`printable`] or a JSON encoder on its way out.

#![forbid(unsafe_code)]

mod container;
mod counter_names;
pub mod csv;
mod escape;
pub mod firefox;
pub mod folded;
mod format;
pub mod html;
pub mod hud;
pub mod json;
mod limits;
pub mod memory;
pub mod metrics;
pub mod perfetto;
pub mod pprof;
pub mod push;
pub mod script;
mod sources;
pub mod svg;
pub mod text;
pub mod top;
pub mod trace;
pub mod views;

pub use escape::printable;
pub use format::Format;
pub use sources::Sources;
