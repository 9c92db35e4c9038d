//! Starting the BPF program that sums waits for a CPU, and draining its maps.

mod layout;
mod names;

use std::error::Error;
use std::time::Duration;

use stallscope_bpf::{Loader, Object, possible_cpus};

use super::Options;
use super::tally::{Collected, OnCpu};
use layout::{BehindKey, EPOCH, HAS_THROTTLE_CLOCK, IDLE, LOST, Name, NameKey, Sums, TallyKey};
use names::Names;

/// With `sched_switch` attached first, no wait begins whose end would be missed.
const TRACEPOINTS: [&str; 4] = ["sched_switch", "sched_migrate_task", "sched_wakeup", "sched_wakeup_new"];
/// How many waiting tasks or cgroups the maps have room for between two reads.
const ROWS: u32 = 8192;
/// On a large machine the sums are kept in several shards, so that its CPUs do not all contend for them.
const CPUS_PER_SHARD: u32 = 32;
const MAX_SHARDS: u32 = 4;
/// With `skips_light_culprits`, about this much of a wait behind each culprit may go unattributed.
const LIGHT_NANOSECONDS: u32 = 3_000_000;
/// A program that has read the old epoch has finished within this time.
const GRACE: Duration = Duration::from_millis(2);

pub(super) type Failure = Box<dyn Error + Send + Sync>;

/// The loaded and attached program. Dropping this detaches it.
pub(super) struct Program {
    object: Object,
    names: Names,
    epoch: u64,
    lost: u64,
}

impl Program {
    pub(super) fn start(Options { grain, skips_light_culprits, .. }: Options) -> Result<Self, Failure> {
        let cpus = possible_cpus()?;
        let shards = cpus.div_ceil(CPUS_PER_SHARD).clamp(1, MAX_SHARDS);
        let mut object = Loader::new(include_bytes!("waits.bpf.o"))
            .constant("grain", grain as u32)
            .constant("admission_ns", if skips_light_culprits { LIGHT_NANOSECONDS } else { 0 })
            .constant("cpus_in_a_shard", cpus.div_ceil(shards))
            .max_entries("histories", cpus)
            .max_entries("threads", 8 * ROWS * shards)
            .max_entries("tallies", ROWS * shards)
            .max_entries("behind", 8 * ROWS * shards)
            .max_entries("names", 2 * ROWS)
            .load()?;
        object.attach_tracepoints(&TRACEPOINTS)?;
        Ok(Self { object, names: Names::default(), epoch: 0, lost: 0 })
    }

    pub(super) fn collect(&mut self) -> Result<Collected, Failure> {
        let half = self.epoch & 1;
        self.epoch += 1;
        self.object.set("controls", EPOCH, self.epoch)?;
        let lost: u64 = self.object.get("controls", LOST)?;
        let has_throttle_clock = self.object.get::<u64>("controls", HAS_THROTTLE_CLOCK)? != 0;
        std::thread::sleep(GRACE);

        let mut collected = Collected {
            lost: lost - std::mem::replace(&mut self.lost, lost),
            has_throttling: has_throttle_clock,
            ..Collected::default()
        };
        self.names.advance();
        self.object.drain::<NameKey, Name>(
            "names",
            |key| key.half == half,
            |key, name| {
                collected.parents.extend(self.names.add(key.who, &name));
            },
        )?;
        let is_old = |key: &TallyKey| u64::from(key.half) == half;
        self.object.drain::<TallyKey, Sums>("tallies", is_old, |key, sums| {
            let tally = collected.tallies.entry(self.names.party(key.who)).or_default();
            tally.count += sums.count;
            tally.total += sums.total;
            tally.longest = tally.longest.max(sums.longest);
            tally.throttled += sums.throttled;
            tally.gaps += sums.gaps;
            tally.extrapolated += sums.extrapolated;
            (0..=u8::MAX)
                .zip(sums.buckets)
                .filter(|(_, count)| *count > 0)
                .for_each(|(bucket, count)| *tally.buckets.entry(bucket).or_default() += u64::from(count));
        })?;
        self.object.drain::<BehindKey, u64>(
            "behind",
            |key| is_old(&key.victim),
            |key, time| {
                let holder = match key.occupant.cgroup {
                    0 => OnCpu::Unknown,
                    IDLE => OnCpu::Idle,
                    _ => OnCpu::Party(self.names.party(key.occupant)),
                };
                collected.tallies.entry(self.names.party(key.victim.who)).or_default().charge(
                    holder,
                    key.is_suspect != 0,
                    time,
                );
            },
        )?;
        Ok(collected)
    }
}
