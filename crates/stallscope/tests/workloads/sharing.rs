//! Two threads that use neighbouring fields through the standard library, until they are killed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[repr(C, align(128))]
struct Stats {
    hits: AtomicU64,
    misses: AtomicU64,
}

#[repr(align(128))]
struct Padded(AtomicU64);

#[repr(C, align(128))]
struct Locks(Mutex<u64>, Mutex<u64>);

static STATS: Stats = Stats { hits: AtomicU64::new(0), misses: AtomicU64::new(0) };
static PADDED: [Padded; 2] = [const { Padded(AtomicU64::new(0)) }; 2];
static LOCKS: Locks = Locks(Mutex::new(0), Mutex::new(0));

#[inline(never)]
fn count_hits(stats: &Stats) {
    loop {
        stats.hits.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn count_misses(stats: &Stats) {
    loop {
        stats.misses.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn guard(lock: &Mutex<u64>) {
    loop {
        *lock.lock().unwrap() += 1;
    }
}

fn pin(nth: usize) {
    extern "C" {
        fn sched_getaffinity(pid: i32, size: usize, set: *mut [u8; 128]) -> i32;
        fn sched_setaffinity(pid: i32, size: usize, set: *const [u8; 128]) -> i32;
    }
    let (mut allowed, mut one) = ([0; 128], [0; 128]);
    unsafe { sched_getaffinity(0, 128, &mut allowed) };
    let cpu = (0..1024).filter(|cpu| allowed[cpu / 8] >> (cpu % 8) & 1 == 1).nth(nth).unwrap();
    one[cpu / 8] = 1 << (cpu % 8);
    unsafe { sched_setaffinity(0, 128, &one) };
}

fn main() {
    let on_heap = Arc::new(Stats { hits: AtomicU64::new(0), misses: AtomicU64::new(0) });
    for id in 0..2 {
        let on_heap = Arc::clone(&on_heap);
        std::thread::spawn(move || {
            pin(id);
            let count = [count_hits, count_misses][id];
            match std::env::args().nth(1).unwrap().as_str() {
                "atomics" => count(&STATS),
                "heap" => count(&on_heap),
                "mutexes" => guard([&LOCKS.0, &LOCKS.1][id]),
                _ => loop {
                    PADDED[id].0.fetch_add(1, Relaxed);
                },
            }
        });
    }
    println!("ready");
    loop {
        std::thread::park();
    }
}
