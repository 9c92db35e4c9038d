//! Spends 50%, 30% and 20% of its rounds in three functions, one generic over an array type.

use std::arch::asm;

#[inline(always)]
fn churn<const SEED: u64>(rounds: u64) {
    let mut value = SEED;
    for _ in 0..rounds {
        value = value.wrapping_mul(1_664_525).wrapping_add(1);
        // SAFETY: the instruction is a comment.
        unsafe { asm!("/* {0} */", inout(reg) value) };
    }
}

#[inline(never)]
fn generic<T: Default>(rounds: u64) -> T {
    churn::<1>(rounds);
    T::default()
}

#[inline(never)]
fn third(rounds: u64) {
    churn::<2>(rounds);
}

#[inline(never)]
fn fifth(rounds: u64) {
    churn::<3>(rounds);
}

fn main() {
    for round in 0..1500 {
        let unit = std::hint::black_box(4000 + round * 7919 % 8000);
        std::hint::black_box(generic::<[u8; 2]>(50 * unit));
        third(30 * unit);
        fifth(20 * unit);
    }
}
