//! The heap layer's messages as captures, so that they take the same way as those of the BPF program.

use std::sync::Arc;

use stallscope_bpf::sampler::{Captures, HeapCall};
use stallscope_heap_channel::{Channel, Kind, Message, REGISTERS};
use stallscope_host::Host;
use stallscope_perf::Task;
use stallscope_types::{Address, Pid, Tid, Timestamp};

pub(crate) struct LayerReader {
    channel: Arc<Channel>,
    host: Host,
    /// Messages from after the end of the last read, each with the bytes that follow it.
    held: Vec<(Message, Vec<u8>)>,
    /// Kept between messages for its memory.
    following: Vec<u8>,
}

fn call_of(message: &Message) -> HeapCall {
    let (address, size, other) = (Address(message.address), message.size, Address(message.other_address));
    // A block counts for one byte more than its size.
    let chance = -(-(size as f64 + 1.0) / message.interval as f64).exp_m1();
    match message.kind {
        Kind::Allocated => HeapCall::Allocated { address, size, chance, mapping: None },
        Kind::Mapped => HeapCall::Allocated { address, size, chance, mapping: Some(other) },
        Kind::Freed => HeapCall::Freed(address),
        Kind::Unmapped => HeapCall::Unmapped(address, size),
        Kind::Remapped => HeapCall::Remapped([(other, message.other_size), (address, size)]),
        Kind::Confined => HeapCall::Confined,
    }
}

fn add(captures: &mut Captures, message: &Message, following: &[u8]) {
    let task = Task { pid: Pid(message.pid), tid: Tid(message.tid) };
    let copy = following
        .split_at_checked(8 * REGISTERS)
        .map(|(registers, stack)| (registers, stack, message.is_cut));
    captures.add_heap_call(task, Timestamp(message.time), call_of(message), copy);
}

impl LayerReader {
    pub(crate) fn new(channel: Arc<Channel>, host: Host) -> Self {
        Self { channel, host, held: Vec::new(), following: Vec::new() }
    }

    /// Replaces the contents of `captures` with the calls that were made up to `until`.
    pub(super) fn read(&mut self, until: Timestamp, captures: &mut Captures) {
        let Self { channel, host, held, following } = self;
        captures.clear();
        held.drain(..).for_each(|(message, following)| add(captures, &message, &following));
        let is_intact = channel.receive(|message, words| {
            following.resize(8 * message.following, 0);
            following
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(bytes, word)| *bytes = word.to_ne_bytes());
            if message.time > until.0 {
                held.push((message, following.clone()));
            } else {
                add(captures, &message, following);
            }
        });
        channel.release_abandoned(|pid| !host.process(Pid(pid)).is_alive());
        let [samples, frees] = channel.take_losses();
        captures.finish([samples, 0, frees.saturating_add(u64::from(!is_intact))]);
    }
}
