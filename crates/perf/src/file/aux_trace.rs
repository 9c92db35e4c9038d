//! What a file says about the hardware trace (AUX data) in it.

use rustc_hash::FxHashMap;
use stallscope_types::{Cpu, Timestamp};

use crate::cursor::{Cursor, Malformed};

const ARM_SPE: u32 = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct AuxTraceInfo {
    pub(super) is_spe: bool,
    /// The `MIDR_EL1` of each core, which perf writes from 6.13 on.
    pub(super) midrs: FxHashMap<Cpu, u64>,
    clock: Option<Clock>,
}

/// How the kernel turns the counter's ticks into its time.
#[derive(Clone, Copy, Debug)]
struct Clock {
    shift: u64,
    multiplier: u64,
    zero: u64,
    /// For a counter that wraps: a reading of it, and its bits.
    short: Option<(u64, u64)>,
}

impl AuxTraceInfo {
    pub(super) fn add_info(&mut self, mut body: Cursor<'_>) -> Result<(), Malformed> {
        let (kind, _padding) = (body.u32()?, body.u32()?);
        self.is_spe = kind == ARM_SPE;
        let words: Vec<u64> = body.words(body.rest().len() as u64 / 8)?.iter().collect();
        if let [_version, header_words, _pmu, cpus, ..] = words[..]
            && self.is_spe
            && cpus > 0
        {
            let per_cpu =
                words.get(usize::try_from(header_words).map_err(|_| Malformed)?..).ok_or(Malformed)?;
            for entry in per_cpu.chunks_exact((per_cpu.len() as u64 / cpus).max(1) as usize) {
                if let [_magic, cpu, _count, midr, ..] = *entry {
                    self.midrs.insert(Cpu(cpu as u32), midr);
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_clock(&mut self, mut body: Cursor<'_>) -> Result<(), Malformed> {
        let (shift, multiplier, zero) = (body.u64()?, body.u64()?, body.u64()?);
        let short = body.u64().ok().zip(body.u64().ok()).filter(|_| body.rest().get(1) == Some(&1));
        self.clock = Some(Clock { shift: shift.min(63), multiplier, zero, short });
        Ok(())
    }

    pub(super) fn time(&self, ticks: u64) -> Timestamp {
        let Some(clock) = self.clock else { return Timestamp(ticks) };
        let ticks = clock
            .short
            .map_or(ticks, |(reading, mask)| reading.wrapping_add(ticks.wrapping_sub(reading) & mask));
        Timestamp(
            clock
                .zero
                .wrapping_add(((u128::from(ticks) * u128::from(clock.multiplier)) >> clock.shift) as u64),
        )
    }
}
