//! Telling a BPF program which processes are the target's.

use rustc_hash::FxHashSet;
use stallscope_bpf::TargetSet;
use stallscope_host::Host;
use stallscope_types::{Pid, Tid};

use crate::error::MeasureError;
use crate::events::Support;

/// It has cookies for the programs of perf events, and gives them a task's registers.
const OLDEST_KERNEL: (u32, u32) = (5, 15);
/// Each round finds the processes that were forked during the one before, by a parent that had not been added yet.
const ROUNDS: usize = 4;
/// Room for those.
const SPARE_ROOTS: usize = 1024;

/// Why no program can follow a target here, as a clause about BPF.
pub(crate) fn unavailable(host: &Host, support: &Support) -> Option<String> {
    Some(
        if !(support.permissions.privileged
            && support.permissions.loads_bpf
            && support.capabilities.whole_machine
            && support.capabilities.kernel)
        {
            "it needs sudo, or CAP_BPF and CAP_PERFMON".to_owned()
        } else if host.kernel_version().is_some_and(|version| version < OLDEST_KERNEL) {
            format!("it needs Linux {}.{}", OLDEST_KERNEL.0, OLDEST_KERNEL.1)
        } else if !host.has_btf() {
            "it needs a kernel that was built with CONFIG_DEBUG_INFO_BTF=y".to_owned()
        } else {
            return None;
        },
    )
}

/// `roots` and their descendants, parents first, without ourselves.
pub(crate) fn family_of(host: &Host, roots: &[Pid]) -> Result<Vec<Pid>, MeasureError> {
    let family = if roots.is_empty() { Vec::new() } else { host.with_descendants(roots)? };
    Ok(family.into_iter().filter(|pid| pid.0 != std::process::id()).collect())
}

/// How many roots a set needs room for, if the target is now `family`.
pub(crate) fn room_for(family: &[Pid]) -> u32 {
    (family.len() + SPARE_ROOTS) as u32
}

pub(crate) fn own_thread() -> Tid {
    Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())
}

/// Adds `family` to `set`, with whatever `roots` have started since that was listed. Returns all of them.
pub(crate) fn add_roots(
    host: &Host,
    mut set: TargetSet<'_>,
    roots: &[Pid],
    mut family: Vec<Pid>,
) -> Result<Vec<Pid>, MeasureError> {
    let mut added = FxHashSet::default();
    for _ in 0..ROUNDS {
        let new: Vec<Pid> = family.iter().copied().filter(|pid| added.insert(*pid)).collect();
        if new.is_empty() {
            break;
        }
        new.into_iter().try_for_each(|pid| set.add_root(pid))?;
        family = family_of(host, roots)?;
    }
    Ok(family)
}
