//! Half of the calls are left by a panic.

use std::hint::black_box;
use std::panic;

#[inline(never)]
fn may_panic(round: u32) -> u32 {
    assert!(round.is_multiple_of(2));
    black_box(round)
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let sum: u32 = (0..100).map(|round| panic::catch_unwind(|| may_panic(black_box(round))).unwrap_or(1)).sum();
    println!("{sum}");
}
