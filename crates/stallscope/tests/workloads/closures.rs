//! Two closures of one function, and two instances of a generic one. The first of each gets three quarters of its time.

use std::hint::black_box;

#[inline(always)]
fn spin(rounds: u64) {
    (0..rounds).for_each(|round| _ = black_box(round));
}

#[inline(never)]
fn generic<const ROUNDS: u64>() {
    spin(ROUNDS);
}

fn main() {
    #[cfg(added)] black_box::<&dyn Fn()>(&|| ())();
    let long = || spin(300_000);
    let short = || spin(100_000);
    for _ in 0..600 {
        black_box::<[&dyn Fn(); 2]>([&long, &short]).iter().for_each(|closure| closure());
        generic::<300_000>();
        generic::<100_000>();
    }
}
