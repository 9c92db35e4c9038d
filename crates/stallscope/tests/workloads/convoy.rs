//! Four threads queue for a mutex, whose holder sleeps.

use std::hint::black_box;
use std::sync::Mutex;
use std::thread::{sleep, spawn};
use std::time::Duration;

static CACHE: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn flush_cache() {
    let mut cache = CACHE.lock().unwrap();
    sleep(Duration::from_millis(30));
    *cache = 0;
}

#[inline(never)]
fn get_item() {
    *CACHE.lock().unwrap() += 1;
    (0..100_000).for_each(|round| _ = black_box(round));
}

fn main() {
    for _ in 0..4 {
        spawn(|| loop {
            get_item();
        });
    }
    println!("ready");
    loop {
        flush_cache();
        sleep(Duration::from_millis(1));
    }
}
