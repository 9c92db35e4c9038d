//! Measuring what a hit costs on this machine, on a function of our own.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_perf::Task;
use stallscope_types::{Address, FileOffset, Pid, ProbeMethod, Timestamp};

use super::{OWN_SITE, ProbeError, Prober, Site};

const CALLS: usize = 101;

/// Its first instruction is of the expensive kind, which the kernel single-steps and does not emulate.
// SAFETY: it changes only a scratch register, and returns.
#[unsafe(naked)]
pub(super) extern "C" fn stepped_target() {
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x9, x9", "ret");
    #[cfg(not(target_arch = "aarch64"))]
    std::arch::naked_asm!("mov eax, eax", "ret");
}

/// Its first instruction is one that the kernel emulates.
// SAFETY: it restores the one register that it touches, and returns.
#[unsafe(naked)]
pub(super) extern "C" fn emulated_target() {
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("ret");
    #[cfg(not(target_arch = "aarch64"))]
    std::arch::naked_asm!("push rbx", "pop rbx", "ret");
}

/// Whether the kernel emulates the instruction of this machine that `code` starts with, which is much cheaper than to
/// single-step it. It does so for branches, and on x86-64 for pushes but not for returns.
pub fn is_emulated(code: &[u8]) -> bool {
    match code {
        [_, _, _, top, ..] if cfg!(target_arch = "aarch64") => top >> 2 & 7 == 0b101,
        [0x50..=0x57 | 0x70..=0x7f | 0xe8 | 0xe9 | 0xeb, ..]
        | [0x41, 0x50..=0x57, ..]
        | [0x0f, 0x80..=0x8f, ..] => true,
        _ => false,
    }
}

/// The calls come from another thread than the one that the probe is set through, because the first
/// kernels with `uprobe_multi` reported only that one.
pub(super) fn hit_cost(
    host: &Host,
    prober: &mut Prober,
    target: extern "C" fn(),
) -> Result<Duration, ProbeError> {
    let address = Address((target as *const ()).addr() as u64);
    let maps = host.own_process().maps().map_err(io::Error::other)?;
    let code = maps
        .iter()
        .find(|entry| (entry.start..entry.end).contains(&address))
        .ok_or(io::Error::other("our own code is not mapped"))?;
    let site =
        Site { offset: FileOffset(address.0 - code.start.0 + code.offset.0), id: OWN_SITE, is_go: false };
    let pid = Pid(std::process::id());
    let probes =
        prober.attach(Task { pid, tid: pid.main_thread() }, &File::open("/proc/self/exe")?, &[site])?;
    let caller =
        std::thread::Builder::new().spawn(move || (0..CALLS).for_each(|_| std::hint::black_box(target)()))?;
    let _ = caller.join();
    let first_byte = || {
        let mut byte = [0];
        host.own_process().read_memory(address, &mut byte).ok().map(|_| byte)
    };
    let (trap, removed) = (first_byte(), Instant::now());
    prober.remove(vec![probes]);
    while prober.method == ProbeMethod::Perf
        && trap.is_some()
        && first_byte() == trap
        && removed.elapsed() < Duration::from_secs(1)
    {
        std::thread::sleep(Duration::from_micros(500));
    }
    prober.removal_delay = removed.elapsed();

    let mut times: Vec<Timestamp> = Vec::new();
    prober.read(Timestamp::MAX, |hit| times.push(hit.time));
    let mut gaps: Vec<Duration> = times.windows(2).map(|pair| pair[1].since(pair[0])).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().ok_or(ProbeError::Silent)
}
