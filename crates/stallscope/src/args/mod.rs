//! Arguments that several commands share.

mod call_graph;
mod data;
mod filter;
pub(crate) mod gpu;
mod history;
mod input;
mod layout;
mod moment;
pub(crate) mod sched;
mod sources;
mod symbols;
mod target;
pub(crate) mod values;
mod words;

pub(crate) use call_graph::CallGraphArgs;
pub(crate) use data::DataArgs;
pub(crate) use filter::FilterArgs;
pub(crate) use history::{HistoryArgs, OpenHistory};
pub(crate) use input::{InputArgs, newest_recording_in, with_frames};
pub(crate) use layout::LayoutArgs;
pub(crate) use sources::SourceArgs;
pub(crate) use symbols::SymbolArgs;
pub(crate) use target::TargetArgs;
pub(crate) use words::as_words;

/// Arguments that are each valid but do not go together. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) &'static str);
