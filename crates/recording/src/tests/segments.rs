use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

/// Three segments of two samples each. `a` is in all of them, and the first has lost seven samples.
fn three_segments(has_build_id: bool) -> (Arc<MemoryFile>, Writer) {
    let file = MemoryFile::new();
    let writer = begin(file.clone(), PassKind::CPU);
    let mut losses = Samples::default();
    losses.push_gap(Gap { time: Timestamp(0), kind: GapKind::LostSamples, count: 7 });
    writer.write(&losses);
    for (first, other) in [(0, "b"), (10, "c"), (20, "d")] {
        if first > 0 {
            writer.end_segment();
        }
        write_segment(&writer, has_build_id, &[(first, "a"), (first + 9, other)]);
        writer.write(&Usage { exits: 1, ..Usage::default() });
    }
    (file, writer)
}

fn seconds(range: Range<u64>) -> Range<Duration> {
    Duration::from_secs(range.start)..Duration::from_secs(range.end)
}

#[test]
fn segments_are_one_pass_and_share_only_the_frames_that_are_surely_the_same() {
    for (has_build_id, frames) in [(true, 4), (false, 6)] {
        let (file, writer) = three_segments(has_build_id);
        writer.end(Timestamp(30 * SECOND));
        let recording = file.read().unwrap();
        assert_eq!(sampled(&recording), ["a", "b", "a", "c", "a", "d"]);
        let [pass] = &recording.all_passes[..] else { unreachable!() };
        assert_eq!((pass.duration().as_secs(), pass.usage.as_ref().unwrap().exits), (30, 3));
        // Entry zero stands for damage.
        assert_eq!([recording.frames.values().len() - 1, recording.stacks.values().len() - 1], [frames; 2]);
        assert_eq!(recording.threads.values().len() - 1, 1);
    }
}

#[test]
fn late_names_reach_their_own_segment() {
    let (file, writer) = three_segments(false);
    let mut names = NamesBuilder::default();
    let function = names.function("renamed", "");
    names.named(FrameId::at(1), function);
    writer.write_late(SegmentNumber(1), &names.take());
    assert_eq!(sampled(&file.read().unwrap()), ["a", "b", "a", "renamed", "a", "d"]);
}

#[test]
fn a_filter_by_time_keeps_the_length_and_the_losses_of_the_segments_that_it_skips() {
    for is_ended in [true, false] {
        let (file, writer) = three_segments(true);
        if is_ended {
            writer.end(Timestamp(29 * SECOND));
        }
        let recording = open(file.bytes(), &seconds(12..15)).unwrap();
        let pass = &recording.all_passes[0];
        // A segment that never ended has no summary, and so is read.
        assert_eq!(sampled(&recording), ["a", "c", "a", "d"][..if is_ended { 2 } else { 4 }]);
        assert_eq!((pass.duration().as_secs(), pass.gaps[0].count, pass.cut_short), (29, 7, !is_ended));
        assert!(recording.notes.is_empty() && recording.is_read_in_part());
        assert_eq!(sampled(&open(file.bytes(), &seconds(9..11)).unwrap())[..4], ["a", "b", "a", "c"]);
    }
}

#[test]
fn the_payloads_of_a_skipped_segment_are_not_read() {
    struct Counted(Vec<u8>, Arc<AtomicUsize>);
    impl ReadAt for Counted {
        fn size(&self) -> io::Result<u64> {
            self.0.size()
        }

        fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            self.1.fetch_add(buffer.len(), Relaxed);
            self.0.fill(buffer, offset)
        }
    }
    let file = MemoryFile::new();
    let writer = begin(file.clone(), PassKind::CPU);
    let noise: String = (0..100_000u32).map(|n| crc32fast::hash(&n.to_le_bytes()).to_string()).collect();
    write_segment(&writer, true, &[(0, &noise)]);
    writer.end_segment();
    write_segment(&writer, true, &[(10, "a")]);
    let (bytes, read) = (file.bytes(), Arc::new(AtomicUsize::new(0)));
    assert_eq!(sampled(&open(Counted(bytes.clone(), read.clone()), &seconds(5..20)).unwrap()), ["a"]);
    assert!(read.load(Relaxed) < bytes.len() / 100, "{read:?} of {}", bytes.len());
}

#[test]
fn a_window_forgets_old_samples_and_then_their_tables_and_saves_a_whole_recording() {
    let window = Arc::new(Mutex::new(Window::default()));
    let writer = begin(window.clone(), PassKind::CPU);
    let names: Vec<String> = (0..100).map(|second| format!("f{second}")).collect();
    for first in (0..100).step_by(20) {
        if first > 0 {
            writer.end_segment();
        }
        let samples: Vec<_> =
            (first..first + 20).map(|second| (second, names[second as usize].as_str())).collect();
        write_segment(&writer, false, &samples);
        window.lock().unwrap().advance(Timestamp((first + 20) * SECOND), Duration::from_secs(30));
    }
    let (window, mut file) = (window.lock().unwrap(), Vec::new());
    window.save(&mut file).unwrap();
    let saved = open(file, &ALL_TIME).unwrap();
    for recording in [window.recording(), &saved] {
        let [pass] = &recording.all_passes[..] else { unreachable!() };
        assert_eq!(sampled(recording), names[70..]);
        assert_eq!((pass.duration().as_secs(), pass.cut_short), (30, false));
        assert_eq!(recording.frames.values().len() - 1, 40);
    }
    assert_eq!(saved.all_passes[0].setup.start_unix_ns, Some(70 * SECOND as i64 + 5));
}
