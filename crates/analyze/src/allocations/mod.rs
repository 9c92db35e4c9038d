//! The life of each sampled allocation: `replay` pairs starts and ends, and `ledger` turns those into estimates.

mod ledger;
mod replay;
pub(crate) mod samples;

pub(crate) use ledger::{Holding, Ledger, for_each_step};
pub(crate) use replay::{Block, Fate};
