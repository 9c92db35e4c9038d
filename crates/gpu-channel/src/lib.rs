//! The shared memory between the GL and Vulkan layers and the recorder.
//!
//! This crate is internal to stallscope and has no stable API. The memory is a run of atomic words: a
//! header, the settings, the HUD's picture, and rings of messages. Each GL context and each Vulkan device owns a ring.

mod channel;
pub mod clock;
mod counters;
mod futex;
mod message;
mod outbox;
mod session;
mod submit;

pub use channel::{BYTES, Channel, MAX_PIXELS, Picture};
pub use counters::{
    MAX_COUNTERS, PORTABLE, Portable, SPAN, choose_counters, is_default_counter, names_counter,
};
pub use message::{Api, Boundary, Context, Frame, Message, Offer, Settings};
pub use outbox::Outbox;
pub use session::{LIST_VARIABLE, PATH_VARIABLE, Session, answer_listing, contain_panics, session};
pub use submit::{Absence, Compilation, MAX_PASSES, PassName, Submit, TimedPass, Work};
