//! The shared memory between the GL layer and the recorder.
//!
//! This crate is internal to stallscope and has no stable API. The memory is a run of atomic words: a
//! header, the settings, the HUD's picture, and rings of messages. Each GL context owns a ring, which has one writer
//! and one reader, so a program that is stopped or killed at any moment holds up nobody else. A writer
//! never waits. The reader trusts nothing that it reads, since the program can overwrite any of it.

mod counters;
mod futex;
mod mapping;
mod message;

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

pub use counters::{MAX_COUNTERS, PORTABLE, Portable, SPAN, is_default_counter, names_counter};
use mapping::Mapping;
pub use message::{Boundary, Frame, Message, Offer, Settings};

/// The environment variable with the path of the memory.
pub const PATH_VARIABLE: &str = "STALLSCOPE_GL";
/// If this one is set too, the layer lists what the default driver offers, and ends its process.
pub const LIST_VARIABLE: &str = "STALLSCOPE_GL_LIST";

const CONTEXTS: usize = 0;
const LOST_FRAMES: usize = 1;
const RINGS_USED: usize = 2;
const READER_FUTEX: usize = 3;
const SETTINGS: usize = 8;
const PICTURE: usize = SETTINGS + 1024;
/// The most pixels in a picture.
pub const MAX_PIXELS: usize = 1 << 18;
const FIRST_RING: usize = PICTURE + 8 + MAX_PIXELS;
const RINGS: usize = 256;
/// A ring starts with its owner, its head and its tail.
const RING_HEADER: usize = 8;
const RING_WORDS: usize = 1 << 15;
/// A ring that holds more wakes the reader. The rest is room for the time that the reader takes to come.
const WAKEUP_WATERMARK: u64 = RING_WORDS as u64 / 4;

/// The size of the file. Only the pages that are used take memory.
pub const BYTES: usize = 8 * (FIRST_RING + RINGS * (RING_HEADER + RING_WORDS));

/// Rows of pixels from the top, each as red, green, blue and alpha.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Picture {
    /// The pixels in a row.
    pub width: usize,
    /// All of them.
    pub pixels: Vec<[u8; 4]>,
}

/// The right to write to one ring.
#[derive(Debug)]
pub struct RingWriter(usize);

/// One process's view of the memory.
pub struct Channel(Mapping);

impl Channel {
    /// Maps `file`, which has [`BYTES`] bytes and must not shrink.
    pub fn map(file: &File) -> io::Result<Self> {
        Mapping::new(file, BYTES).map(Self)
    }

    fn words(&self) -> &[AtomicU64] {
        self.0.words()
    }

    /// States what the layer is to do, before any program starts. Returns whether that fits.
    pub fn set_settings(&self, settings: &Settings) -> bool {
        let (words, room) = (settings.encode(), &self.words()[SETTINGS..PICTURE]);
        room.iter().zip(&words).for_each(|(cell, word)| cell.store(*word, Relaxed));
        words.len() <= room.len()
    }

    /// What the layer is to do.
    pub fn settings(&self) -> Option<Settings> {
        Settings::decode(&mut self.words()[SETTINGS..PICTURE].iter().map(|word| word.load(Relaxed)))
    }

    /// Notes that a context was made current for the first time.
    pub fn count_context(&self) {
        self.words()[CONTEXTS].fetch_add(1, Relaxed);
    }

    /// Notes a frame for which there was no room.
    pub fn count_lost_frame(&self) {
        self.words()[LOST_FRAMES].fetch_add(1, Relaxed);
    }

    /// The contexts and the lost frames that were noted since the last call.
    pub fn take_counts(&self) -> (u64, u64) {
        (self.words()[CONTEXTS].swap(0, Relaxed), self.words()[LOST_FRAMES].swap(0, Relaxed))
    }

    /// The owner, the head, the tail and the data.
    fn ring(&self, index: usize) -> ([&AtomicU64; 3], &[AtomicU64]) {
        let ring = &self.words()[FIRST_RING + index * (RING_HEADER + RING_WORDS)..];
        ([&ring[0], &ring[1], &ring[2]], &ring[RING_HEADER..][..RING_WORDS])
    }

    /// Takes a free ring for this process, or else one whose process was killed.
    pub fn claim(&self) -> Option<RingWriter> {
        let owner = u64::from(std::process::id());
        let take = |index: usize, from: u64| {
            self.ring(index).0[0].compare_exchange(from, owner, Acquire, Relaxed).is_ok()
        };
        let is_abandoned = |index: &usize| {
            let last = self.ring(*index).0[0].load(Relaxed);
            !std::path::Path::new(&format!("/proc/{last}")).exists() && take(*index, last)
        };
        let index = (0..RINGS).find(|index| take(*index, 0)).or_else(|| (0..RINGS).find(is_abandoned))?;
        self.words()[RINGS_USED].fetch_max(index as u64 + 1, Relaxed);
        Some(RingWriter(index))
    }

    /// Frees a ring, unless it was inherited through a fork. What is in it can still be read.
    pub fn release(&self, ring: RingWriter) {
        let _ = self.ring(ring.0).0[0].compare_exchange(std::process::id().into(), 0, Release, Relaxed);
    }

    /// Returns whether there was room.
    pub fn send(&self, ring: &RingWriter, message: &Message) -> bool {
        let (([_, head, tail], data), words) = (self.ring(ring.0), message.encode());
        let start = head.load(Relaxed);
        let filled = start.wrapping_sub(tail.load(Acquire)).saturating_add(words.len() as u64);
        if filled > WAKEUP_WATERMARK {
            self.wake_reader();
        }
        if filled > RING_WORDS as u64 {
            return false;
        }
        for (offset, word) in words.iter().enumerate() {
            data[(start as usize % RING_WORDS + offset) % RING_WORDS].store(*word, Relaxed);
        }
        head.store(start.wrapping_add(words.len() as u64), Release);
        true
    }

    /// Sleeps until a ring needs [reading](Self::receive), and returns whether one did before the `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        futex::wait(&self.words()[READER_FUTEX], timeout)
    }

    /// Ends the current or the next [`wait`](Self::wait).
    pub fn wake_reader(&self) {
        futex::wake(&self.words()[READER_FUTEX]);
    }

    /// Passes on each new message with the number of its ring. Returns whether all were intact.
    pub fn receive(&self, mut take: impl FnMut(usize, Message)) -> bool {
        let mut is_intact = true;
        for index in 0..RINGS.min(self.words()[RINGS_USED].load(Relaxed) as usize) {
            let ([_, head, tail], data) = self.ring(index);
            let (start, end) = (tail.load(Relaxed), head.load(Acquire));
            let length = end.wrapping_sub(start).min(RING_WORDS as u64) as usize;
            let mut words = (0..length)
                .map(|offset| data[(start as usize % RING_WORDS + offset) % RING_WORDS].load(Relaxed));
            while words.len() > 0 {
                let Some(message) = Message::decode(&mut words) else {
                    is_intact = false;
                    break;
                };
                take(index, message);
            }
            tail.store(end, Release);
        }
        is_intact
    }

    /// Replaces the HUD's picture. Its version is odd while that goes on.
    pub fn show(&self, picture: &Picture) {
        let words = &self.words()[PICTURE..FIRST_RING];
        let version = words[0].load(Relaxed) | 1;
        words[0].store(version, Relaxed);
        fence(Release);
        words[1].store(picture.width as u64, Relaxed);
        words[2].store(picture.pixels.len() as u64, Relaxed);
        words[8..]
            .iter()
            .zip(&picture.pixels)
            .for_each(|(cell, pixel)| cell.store(u32::from_ne_bytes(*pixel).into(), Relaxed));
        words[0].store(version.wrapping_add(1), Release);
    }

    /// The picture, if it is whole and newer than the version `seen`, which is then brought up to date.
    pub fn new_picture(&self, seen: &mut u64) -> Option<Picture> {
        let words = &self.words()[PICTURE..FIRST_RING];
        let version = Some(words[0].load(Acquire)).filter(|version| version != seen && version % 2 == 0)?;
        let (width, count) = (words[1].load(Relaxed) as usize, words[2].load(Relaxed) as usize);
        let pixels =
            words[8..].iter().take(count).map(|word| (word.load(Relaxed) as u32).to_ne_bytes()).collect();
        fence(Acquire);
        (words[0].load(Relaxed) == version && width > 0).then(|| {
            *seen = version;
            Picture { width, pixels }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both_ends() -> [Channel; 2] {
        let file = tempfile::tempfile().unwrap();
        file.set_len(BYTES as u64).unwrap();
        [(); 2].map(|()| Channel::map(&file).unwrap())
    }

    fn received(channel: &Channel) -> (Vec<Message>, bool) {
        let mut messages = Vec::new();
        let is_intact = channel.receive(|_, message| messages.push(message));
        (messages, is_intact)
    }

    #[test]
    fn a_full_ring_refuses_messages_and_wraps_around_once_it_is_read() {
        let [writer, reader] = both_ends();
        let ring = writer.claim().unwrap();
        for round in 0..3 {
            let message = |number| Message::Problem(format!("{round} ü {number}"));
            let sent: Vec<Message> =
                (0..).map(message).take_while(|message| writer.send(&ring, message)).collect();
            assert!(sent.len() > 1000);
            assert_eq!(received(&reader), (sent, true));
        }
    }

    #[test]
    fn the_reader_sleeps_until_a_ring_is_a_quarter_full() {
        let [writer, reader] = both_ends();
        let (ring, message) = (writer.claim().unwrap(), Message::Frame(Frame::default()));
        let send = |count| (0..count).for_each(|_| assert!(writer.send(&ring, &message)));
        send(RING_WORDS / 4 / message.encode().len());
        assert!(!reader.wait(Duration::from_millis(1)));
        std::thread::scope(|scope| {
            let sleeper = scope.spawn(|| reader.wait(Duration::from_secs(3600)));
            std::thread::sleep(Duration::from_millis(50));
            send(1);
            assert!(sleeper.join().unwrap());
        });
        assert!(!reader.wait(Duration::ZERO));
    }

    #[test]
    fn rings_run_out_and_can_be_used_again() {
        let [writer, _] = both_ends();
        let mut rings: Vec<RingWriter> = std::iter::from_fn(|| writer.claim()).collect();
        assert_eq!(rings.len(), RINGS);
        writer.release(rings.swap_remove(7));
        assert_eq!(writer.claim().unwrap().0, 7);
        writer.ring(9).0[0].store(u32::MAX.into(), Relaxed);
        assert_eq!(writer.claim().unwrap().0, 9);
    }

    #[test]
    fn memory_that_the_program_overwrote_is_noticed() {
        for garbage in [u64::MAX, 0x0101_0101_0101_0101, 1 << 40] {
            let [writer, reader] = both_ends();
            writer.words()[..FIRST_RING + 100].iter().for_each(|word| word.store(garbage, Relaxed));
            writer.ring(0).0[2].store(0, Relaxed);
            assert_eq!(received(&reader), (Vec::new(), false));
        }
    }

    #[test]
    fn settings_and_each_picture_arrive_once() {
        let [recorder, layer] = both_ends();
        let mut settings =
            Settings { boundary: Boundary::Finish, hud: true, counters: vec!["MP counters/branch".into()] };
        assert!(recorder.set_settings(&settings));
        assert_eq!(layer.settings().as_ref(), Some(&settings));
        settings.counters.push("x".repeat(9000));
        assert!(!recorder.set_settings(&settings));

        let (picture, mut seen) = (Picture { width: 1, pixels: vec![[1, 2, 3, 4]; 2] }, 0);
        assert_eq!(layer.new_picture(&mut seen), None);
        recorder.show(&picture);
        assert_eq!([layer.new_picture(&mut seen), layer.new_picture(&mut seen)], [Some(picture), None]);
    }
}
