//! The Vulkan layer, which measures frames, submits and passes.
//!
//! ```text
//! program -> entry -> create -> adapter, counters      what a device has, and what we add to it
//!                  -> hooks  -> encoder -> recorded    queries inside the program's command buffers
//!                            -> timeline -> queue      our command buffers around each batch, and their fences
//!                                        -> plan       from copied results to a message
//!                            -> hud
//! ```
//!
//! The program may submit a command buffer any number of times, so the queries in it cannot belong to one submit. A command
//! buffer of ours before each batch resets them, and one after it copies their results into a ring in host memory. That is
//! read once a fence shows the batch to be done. `vkGetQueryPoolResults` would not do: a later submit may have overwritten the
//! results, and on lavapipe it waits for the device.
//!
//! Two rules hold throughout. Nothing waits for the GPU or for the recorder while the program draws. And the program sees the
//! device that it would see without us.
#![allow(unsafe_code)]

mod adapter;
mod batch;
mod chain;
mod counters;
mod create;
mod driver;
mod encoder;
mod entry;
mod frames;
mod hooks;
mod hud;
mod list;
mod loader;
mod names;
mod objects;
mod observer;
mod performance;
mod plan;
mod queries;
mod queue;
mod recorded;
mod registry;
mod timebase;
mod timeline;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = list::run_if_asked;
