//! The last step of reading: decoding sorted records, completing their call chains, and passing them on.

use perf_event_open_sys::bindings::PERF_CONTEXT_USER;
use stallscope_types::Timestamp;

use super::deferred::{ChainJoiner, QueuedRecord};
use super::{Description, Outcome, Recorder, simpleperf};
use crate::{CallChain, Record, Words};

pub(super) struct RecordEmitter<V> {
    visit: V,
    joiner: ChainJoiner,
    /// The call chain of the current sample, if it differs from the one in the file.
    chain: Vec<[u8; 8]>,
    problems: Outcome,
    /// The records inside a compressed one share its offset, and count as one damaged place.
    last_malformed: Option<u64>,
}

impl<V: FnMut(&Description, Timestamp, Record<'_>)> RecordEmitter<V> {
    pub(super) fn new(visit: V) -> Self {
        Self {
            visit,
            joiner: ChainJoiner::default(),
            chain: Vec::new(),
            problems: Outcome::default(),
            last_malformed: None,
        }
    }

    pub(super) fn push(&mut self, description: &Description, time: Timestamp, offset: u64, bytes: &[u8]) {
        let decoder = description.decoder();
        // A record is large, and is looked at where it is to save a copy.
        let decoded = decoder.decode(bytes);
        let (time, is_held) = match &decoded {
            Ok(record) => {
                let time = if let Record::Operation(_) = record {
                    decoder.time(bytes).unwrap_or(time)
                } else {
                    time
                };
                (time, self.joiner.hold(time, record, bytes, decoder.order()))
            }
            Err(malformed) => (time, Err(*malformed)),
        };
        match (is_held, description.recorder) {
            (Ok(false), Recorder::Perf) => {
                decoded.into_iter().for_each(|record| (self.visit)(description, time, record))
            }
            (Ok(false), Recorder::Simpleperf) => {
                decoded.into_iter().for_each(|record| self.rewrite(description, time, record, None))
            }
            (Ok(true), _) => {
                while let Some(held) = self.joiner.next_ready() {
                    self.release(description, &held);
                }
            }
            (Err(_), _) => self.malformed(offset),
        }
    }

    /// Passes on what is still held, and adds to `outcome` what went wrong here.
    pub(super) fn finish(mut self, description: &Description, outcome: &mut Outcome) {
        while let Some(held) = self.joiner.next_held() {
            self.release(description, &held);
        }
        let Outcome { damage, damaged_places, missing_user_chains, .. } = self.problems;
        outcome.damaged_places += damaged_places - damage.len() as u64;
        damage.into_iter().for_each(|damage| outcome.damaged(damage.offset, damage.what));
        outcome.missing_user_chains = missing_user_chains;
    }

    fn malformed(&mut self, offset: u64) {
        if self.last_malformed.replace(offset) != Some(offset) {
            self.problems.damaged(offset, "a record does not hold what its header says");
        }
    }

    fn release(&mut self, description: &Description, held: &QueuedRecord) {
        let user_part = held.user_part();
        self.problems.missing_user_chains += u64::from(user_part.is_some_and(<[u64]>::is_empty));
        if let Ok(record) = description.decoder().decode(&held.bytes) {
            self.rewrite(description, held.time, record, user_part);
        }
    }

    /// Passes on `record` with the call chain that the kernel would have written had it walked both stacks at once.
    fn rewrite(
        &mut self,
        description: &Description,
        time: Timestamp,
        record: Record<'_>,
        user_part: Option<&[u64]>,
    ) {
        let mut record = record;
        if let Record::Sample(sample) = &mut record
            && let Some(chain) = sample.chain
        {
            self.chain.clear();
            if description.recorder == Recorder::Simpleperf {
                self.chain.extend(simpleperf::kernel_style(chain.words()).map(u64::to_ne_bytes));
            } else {
                self.chain.extend(chain.words().map(u64::to_ne_bytes));
            }
            if let Some(addresses) = user_part {
                self.chain.extend([PERF_CONTEXT_USER].iter().chain(addresses).map(|word| word.to_ne_bytes()));
            }
            sample.chain = Some(CallChain(Words::native(&self.chain)));
        }
        (self.visit)(description, time, record);
    }
}
