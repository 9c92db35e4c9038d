//! Sending requests to a back end for profiles, on a thread of their own, by the rules of its protocol.
//!
//! This crate is internal to stallscope and has no stable API. It does not know what the bodies hold. Headers may hold
//! secrets, so none of their values is ever part of a message.

#![forbid(unsafe_code)]

mod endpoint;
mod headers;
mod protocol;
mod queue;
mod sender;

pub use endpoint::{Endpoint, EndpointError};
pub use protocol::Protocol;
pub use queue::Counts;
pub use sender::{Report, Sender};
