//! Loading the BPF program, and emptying its maps.

mod layout;
mod names;

use std::error::Error;
use std::time::Duration;

use aya::maps::{Array, HashMap, MapData, MapError};
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf, EbpfLoader};
use bytemuck::{Pod, cast};
use stallscope_perf::live::with_unlimited_locked_memory;

use super::Options;
use super::tally::{Harvest, Holder};
use layout::{BehindKey, EPOCH, HAS_THROTTLE_CLOCK, IDLE, LOST, Name, NameKey, Sums, TallyKey};
use names::Names;

/// With the switch first, no wait begins whose end would be missed.
const TRACEPOINTS: [&str; 4] = ["sched_switch", "sched_migrate_task", "sched_wakeup", "sched_wakeup_new"];
/// The victims that one harvest has room for.
const ROWS: u32 = 8192;
/// On a large machine the sums are kept in several shards, so that its CPUs do not all contend for them.
const CPUS_FOR_A_SHARD: u32 = 32;
const MOST_SHARDS: u32 = 4;
const LIGHT_NANOSECONDS: u32 = 3_000_000;
/// A program that has read the old epoch is done by then.
const GRACE: Duration = Duration::from_millis(2);

pub(super) type Failure = Box<dyn Error + Send + Sync>;

/// The program at work. It goes away with its descriptors.
pub(super) struct Program {
    loaded: Ebpf,
    names: Names,
    epoch: u64,
    lost: u64,
}

impl Program {
    pub(super) fn start(options: Options) -> Result<Self, Failure> {
        with_unlimited_locked_memory(|| Self::load(options))
    }

    fn load(Options { grain, skips_light_culprits, .. }: Options) -> Result<Self, Failure> {
        let cpus: u32 = aya::util::nr_cpus().map_err(|(_, error)| error)?.try_into()?;
        let shards = cpus.div_ceil(CPUS_FOR_A_SHARD).clamp(1, MOST_SHARDS);
        let mut loaded = EbpfLoader::new()
            .override_global("grain", &(grain as u32), true)
            .override_global("admission_ns", &if skips_light_culprits { LIGHT_NANOSECONDS } else { 0 }, true)
            .override_global("cpus_in_a_shard", &cpus.div_ceil(shards), true)
            .map_max_entries("lanes", cpus)
            .map_max_entries("threads", 8 * ROWS * shards)
            .map_max_entries("tallies", ROWS * shards)
            .map_max_entries("behind", 8 * ROWS * shards)
            .map_max_entries("names", 2 * ROWS)
            .load(aya::include_bytes_aligned!("waits.bpf.o"))?;
        let btf = Btf::from_sys_fs()?;
        for name in TRACEPOINTS {
            let program: &mut BtfTracePoint = loaded.program_mut(name).ok_or(name)?.try_into()?;
            program.load(name, &btf)?;
        }
        for name in TRACEPOINTS {
            <&mut BtfTracePoint>::try_from(loaded.program_mut(name).ok_or(name)?)?.attach()?;
        }
        Ok(Self { loaded, names: Names::default(), epoch: 0, lost: 0 })
    }

    pub(super) fn harvest(&mut self) -> Result<Harvest, Failure> {
        let half = self.epoch & 1;
        self.epoch += 1;
        let mut controls = Array::<_, u64>::try_from(self.loaded.map_mut("controls").ok_or("controls")?)?;
        controls.set(EPOCH, self.epoch, 0)?;
        let lost = controls.get(&LOST, 0)?;
        let has_throttle_clock = controls.get(&HAS_THROTTLE_CLOCK, 0)? != 0;
        std::thread::sleep(GRACE);

        let mut harvest = Harvest {
            lost: lost - std::mem::replace(&mut self.lost, lost),
            has_throttling: has_throttle_clock,
            ..Harvest::default()
        };
        self.names.advance();
        drain::<NameKey, Name, { size_of::<NameKey>() }, { size_of::<Name>() }>(
            &mut self.loaded,
            "names",
            |key| key.half == half,
            |key, name| {
                harvest.parents.extend(self.names.add(key.who, &name));
            },
        )?;
        let is_old = |key: &TallyKey| u64::from(key.half) == half;
        drain::<TallyKey, Sums, { size_of::<TallyKey>() }, { size_of::<Sums>() }>(
            &mut self.loaded,
            "tallies",
            is_old,
            |key, sums| {
                let tally = harvest.tallies.entry(self.names.party(key.who)).or_default();
                tally.count += sums.count;
                tally.total += sums.total;
                tally.longest = tally.longest.max(sums.longest);
                tally.throttled += sums.throttled;
                tally.gaps += sums.gaps;
                tally.extrapolated += sums.extrapolated;
                (0..=u8::MAX).zip(sums.buckets).filter(|(_, count)| *count > 0).for_each(
                    |(bucket, count)| *tally.buckets.entry(bucket).or_default() += u64::from(count),
                );
            },
        )?;
        drain::<BehindKey, u64, { size_of::<BehindKey>() }, 8>(
            &mut self.loaded,
            "behind",
            |key| is_old(&key.victim),
            |key, time| {
                let holder = match key.holder.cgroup {
                    0 => Holder::Unknown,
                    IDLE => Holder::Idle,
                    _ => Holder::Party(self.names.party(key.holder)),
                };
                harvest.tallies.entry(self.names.party(key.victim.who)).or_default().charge(
                    holder,
                    key.is_suspect != 0,
                    time,
                );
            },
        )?;
        Ok(harvest)
    }
}

/// Takes the chosen entries out of a map. They pass as bytes, since aya has its own unsafe trait for plain data.
fn drain<K: Pod, V: Pod, const KEY: usize, const VALUE: usize>(
    loaded: &mut Ebpf,
    name: &str,
    is_chosen: impl Fn(&K) -> bool,
    mut take: impl FnMut(K, V),
) -> Result<(), Failure> {
    let mut map: HashMap<&mut MapData, [u8; KEY], [u8; VALUE]> =
        loaded.map_mut(name).ok_or(name)?.try_into()?;
    let keys: Vec<[u8; KEY]> = map.keys().collect::<Result<_, MapError>>()?;
    for key in keys.into_iter().filter(|key| is_chosen(&cast(*key))) {
        take(cast(key), cast(map.get(&key, 0)?));
        map.remove(&key)?;
    }
    Ok(())
}
