//! One module for each command: its arguments, its wiring and its exit status.

pub(crate) mod diff;
pub(crate) mod doctor;
pub(crate) mod export;
pub(crate) mod hud;
pub(crate) mod list;
pub(crate) mod manual;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod sched;
pub(crate) mod script;
pub(crate) mod serve;
pub(crate) mod stat;
pub(crate) mod top;
