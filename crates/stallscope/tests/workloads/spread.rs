//! Two threads on two CPUs count in two fields of as many objects as the second argument says, until they are killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
#[repr(C, align(64))]
struct Conn {
    rx: AtomicU64,
    tx: AtomicU64,
}

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

#[derive(Default)]
struct Padded {
    rx: Line,
    tx: Line,
}

struct Server {
    conns: Vec<Conn>,
    padded: Vec<Padded>,
}

fn pick(state: &mut u32, count: usize) -> usize {
    *state = state.wrapping_mul(1103515245).wrapping_add(12345);
    (*state >> 8) as usize % count
}

#[inline(never)]
fn receive(server: &Server) {
    let mut state = 1;
    loop {
        server.conns[pick(&mut state, server.conns.len())].rx.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn transmit(conns: &[Conn]) {
    let mut state = 7;
    loop {
        conns[pick(&mut state, conns.len())].tx.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn count_padded(all: &[Padded], id: usize) {
    let mut state = id as u32;
    loop {
        let one = &all[pick(&mut state, all.len())];
        [&one.rx, &one.tx][id].0.fetch_add(1, Relaxed);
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
    let count = std::env::args().nth(2).unwrap().parse().unwrap();
    let (conns, padded) = (0..count).map(|_| (Conn::default(), Padded::default())).unzip();
    let server = Arc::new(Server { conns, padded });
    for id in 0..2 {
        let server = Arc::clone(&server);
        std::thread::spawn(move || {
            pin(id);
            match std::env::args().nth(1).unwrap().as_str() {
                "spread" if id == 0 => receive(&server),
                "spread" => transmit(&server.conns),
                _ => count_padded(&server.padded, id),
            }
        });
    }
    println!("ready");
    loop {
        std::thread::park();
    }
}
