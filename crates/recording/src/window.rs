//! The last stretch of a pass that is still being written.
//!
//! Samples expire, but tables and names do not, since any later sample may refer to them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use stallscope_types::Timestamp;

use crate::chunk::{self, Chunk, kind};
use crate::reader::Progress;
use crate::{Pass, Recording, Samples, Setup, Writer};

/// A pass's chunks as they arrive, both decoded and as they were written.
#[derive(Clone, Default)]
pub struct Window {
    recording: Recording,
    progress: Progress,
    pass: u64,
    /// The start of a chunk that has not arrived whole.
    partial: Vec<u8>,
    lasting: Vec<u8>,
    /// Each chunk that expires, after its kind and the first moment that it covers.
    passing: VecDeque<(u16, Timestamp, Vec<u8>)>,
    end: Timestamp,
}

impl Window {
    /// Takes in more of what [`Writer::append`] writes, and forgets what began more than `length` before `now`.
    pub fn add(&mut self, bytes: &[u8], now: Timestamp, length: Duration) {
        let pending = [&std::mem::take(&mut self.partial), bytes].concat();
        let mut rest = pending.as_slice();
        while let Some((chunk, after)) = Chunk::read(rest) {
            let whole = &rest[..rest.len() - after.len()];
            (self.pass, rest) = (chunk.pass, after);
            self.recording.add_chunk(&chunk, &mut self.progress);
            let from = match chunk.kind {
                kind::BEGIN | kind::END => continue,
                kind::SAMPLES => chunk::unpack::<Samples>(chunk.payload)
                    .and_then(|batch| Some(batch.iter().next()?.time))
                    .unwrap_or(now),
                kind::TIMES => self.progress.pass.times.last().map_or(now, |times| times.from),
                _ => {
                    self.lasting.extend(whole);
                    continue;
                }
            };
            self.passing.push_back((chunk.kind, from, whole.to_vec()));
        }
        self.recording.reuses.number(self.recording.threads.values_mut());
        (self.partial, self.end) = (rest.to_vec(), now);
        self.expire(Timestamp(now.0.saturating_sub(length.as_nanos() as u64)));
    }

    fn expire(&mut self, before: Timestamp) {
        while self.passing.pop_front_if(|(_, from, _)| *from < before).is_some() {}
        let (pass, kept) = (&mut self.progress.pass, |wanted: u16| {
            self.passing.iter().filter(|(kind, ..)| *kind == wanted).count()
        });
        pass.batches.drain(..pass.batches.len().saturating_sub(kept(kind::SAMPLES)));
        pass.times.drain(..pass.times.len().saturating_sub(kept(kind::TIMES)));
        pass.gaps.retain(|gap| gap.time >= before);
        let start = self.passing.iter().map(|(_, from, _)| *from).min().unwrap_or(self.end);
        self.recording.passes = vec![Pass { start, end: self.end, ..pass.clone() }];
    }

    /// What it holds, as one pass.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// The bytes that never expire. They grow with the number of different stacks.
    pub fn lasting_bytes(&self) -> usize {
        self.lasting.len()
    }

    /// Writes it as a recording of its own.
    pub fn save(&self, out: impl Write) -> io::Result<()> {
        let (setup, start) =
            (&self.progress.pass.setup, self.recording.passes.first().map_or(self.end, |pass| pass.start));
        let later = start.since(setup.start.unwrap_or(start)).as_nanos() as i64;
        let mut writer = Writer { pass: self.pass, ..Writer::create(out)? };
        writer.begin(&Setup {
            start: Some(start),
            start_unix_ns: setup.start_unix_ns.map(|time| time + later),
            ..setup.clone()
        })?;
        writer.out.write_all(&self.lasting)?;
        self.passing.iter().try_for_each(|(.., bytes)| writer.out.write_all(bytes))?;
        writer.end(self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sample;

    #[test]
    fn old_samples_expire_and_the_rest_is_saved_as_a_whole_recording() {
        const SECOND: u64 = 1_000_000_000;
        let (mut writer, mut window) = (Writer::append(Vec::new()), Window::default());
        writer
            .begin(&Setup { start: Some(Timestamp(0)), start_unix_ns: Some(5), ..Setup::default() })
            .unwrap();
        for second in 0..100 {
            let mut samples = Samples::default();
            let (event, thread, stack) = Default::default();
            samples.push(Sample {
                time: Timestamp(second * SECOND),
                thread,
                cpu: None,
                event,
                weight: second,
                stack,
                counters: &[],
                fields: "",
            });
            writer.samples(&samples).unwrap();
            for piece in std::mem::take(&mut writer.out).chunks(7) {
                window.add(piece, Timestamp((second + 1) * SECOND), Duration::from_secs(30));
            }
        }
        let (mut file, mut saved) = (Vec::new(), Recording::default());
        window.save(&mut file).unwrap();
        saved.read("saved", &file).unwrap();
        for pass in [&window.recording().passes[0], &saved.passes[0]] {
            let mut weights = Vec::new();
            pass.for_each_sample(|sample| weights.push(sample.weight));
            assert_eq!(
                (weights, pass.duration().as_secs(), pass.cut_short),
                ((70..100).collect(), 30, false)
            );
        }
        assert_eq!(saved.passes[0].setup.start_unix_ns, Some(70 * SECOND as i64 + 5));
    }
}
