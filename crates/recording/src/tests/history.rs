//! Histories on a clock that the test sets. All times are whole seconds.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::*;
use crate::history::{Catalog, History, OpenError, Retention};

/// The time of day at which the machine was booted.
const BOOT: u64 = 1_800_000_000;
const UNBOUNDED: Retention = Retention { time: Duration::MAX, bytes: u64::MAX };

/// One run of a server. Dropping it is a `kill -9`.
struct Server {
    history: Arc<History>,
    writer: Writer,
    /// The seconds since the boot, and the time of day of that.
    clock: Arc<Mutex<(u64, u64)>>,
}

impl Server {
    fn start(folder: &Path, retention: Retention, (now, boot): (u64, u64)) -> Result<Self, OpenError> {
        let clock = Arc::new(Mutex::new((now, boot)));
        let shared = Arc::clone(&clock);
        let read = move || {
            let (now, boot) = *shared.lock().unwrap();
            (Timestamp(now * SECOND), ClockOffset((boot * SECOND).cast_signed()))
        };
        let history = Arc::new(History::open(folder, retention, Box::new(read))?);
        let writer = begin(history.clone(), PassKind::CPU);
        writer.begin(Timestamp(now * SECOND));
        Ok(Self { history, writer, clock })
    }

    /// Writes a segment with a sample in `function` at the end of each of the next `seconds`, and leaves it open.
    fn sample(&self, seconds: u64, function: &str) -> Option<Demand> {
        let from = self.clock.lock().unwrap().0;
        self.clock.lock().unwrap().0 += seconds;
        write_segment(&self.writer, false, &Vec::from_iter((1..=seconds).map(|it| (from + it, function))));
        self.writer.settle(self.now());
        self.writer.take_demand()
    }

    fn fill_file(&self, seconds: u64, function: &str) {
        self.sample(seconds, function);
        self.writer.end_segment();
    }

    fn stop(self) {
        self.writer.end(self.now());
    }

    fn now(&self) -> Timestamp {
        Timestamp(self.clock.lock().unwrap().0 * SECOND)
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

/// The functions of all samples, and each interruption with its seconds after `BOOT`.
fn contents(folder: &Path) -> (String, Vec<(&'static str, u64, u64)>) {
    let catalog = Catalog::open(folder).unwrap();
    let second = |time: Timestamp| time.0 / SECOND - BOOT;
    let gap = |it: Interruption| (it.cause.code(), second(it.time.from), second(it.time.to));
    let recording = catalog.read(catalog.extent().unwrap()).unwrap();
    (sampled(&recording).concat(), catalog.interruptions().into_iter().map(gap).collect())
}

#[test]
fn a_kill_a_stop_and_a_reboot_lose_nothing_and_are_each_a_gap() {
    let folder = tempfile::tempdir().unwrap();
    let start = |clock| Server::start(folder.path(), UNBOUNDED, clock).unwrap();
    let first = start((100, BOOT));
    first.fill_file(2, "a");
    first.sample(3, "b");
    // The seconds whose samples had yet to come must not look idle.
    let (from, to) = (first.now(), Timestamp(109 * SECOND));
    first.writer.write(&Times::<Thread> { from, to, busy: 1, steal: 0, threads: Vec::new() });
    drop(first);
    let second = start((110, BOOT));
    second.sample(2, "c");
    second.stop();
    start((120, BOOT)).fill_file(1, "d");
    start((10, BOOT + 200)).fill_file(2, "e");
    let gaps = vec![("killed", 105, 110), ("stopped", 112, 120), ("rebooted", 121, 210)];
    assert_eq!(contents(folder.path()), ("aabbbccdee".into(), gaps));

    let alone = |path| sampled(&open(fs::read(path).unwrap(), &ALL_TIME).unwrap()).concat();
    assert_eq!(Vec::from_iter(files(folder.path()).iter().map(alone)), ["aa", "bbb", "cc", "d", "ee"]);
    fs::remove_file(&files(folder.path())[2]).unwrap();
    assert_eq!(contents(folder.path()).1[0], ("removed", 105, 120));
}

#[test]
fn a_step_of_the_clock_ends_the_file_and_deletes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let retention = Retention { time: Duration::from_secs(800), ..UNBOUNDED };
    let server = Server::start(folder.path(), retention, (0, BOOT)).unwrap();
    for (boot, function) in [(BOOT + 1_000_000, "a"), (BOOT + 999_998, "b")] {
        server.clock.lock().unwrap().1 = boot;
        assert_eq!(server.sample(3, function), Some(Demand::NewSegment));
        server.writer.end_segment();
    }
    assert_eq!(server.sample(3, "c"), None);
    let gaps = vec![("clock-forward", 3, 1_000_003), ("clock-back", 1_000_004, 1_000_006)];
    assert_eq!(contents(folder.path()), ("aaabbbccc".into(), gaps));
}

#[test]
fn a_folder_that_cannot_be_written_is_tried_again_and_the_pass_never_hears_of_it() {
    let scratch = tempfile::tempdir().unwrap();
    let [folder, elsewhere] = ["history", "elsewhere"].map(|name| scratch.path().join(name));
    let server = Server::start(&folder, UNBOUNDED, (0, BOOT)).unwrap();
    server.fill_file(2, "a");
    fs::rename(&folder, &elsewhere).unwrap();
    assert_eq!([server.sample(1, "b"), server.sample(5, "b")], [None, Some(Demand::NewSegment)]);
    assert!(server.history.status().unwrap().failure.is_some() && server.writer.check().is_ok());
    fs::rename(&elsewhere, &folder).unwrap();
    server.writer.end_segment();
    server.fill_file(2, "c");
    assert_eq!(contents(&folder), ("aacc".into(), vec![("unwritable", 2, 8)]));
    assert_eq!(server.history.status().map(|it| (it.failures, it.failure)), Some((1, None)));
}

#[test]
fn the_oldest_of_its_own_files_go_at_either_bound_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Server::start(folder, Retention { time: Duration::from_secs(4), ..UNBOUNDED }, (0, BOOT));
    let server = server.unwrap();
    assert!(matches!(Server::start(folder, UNBOUNDED, (0, BOOT)), Err(OpenError::InUse(_))));
    ["a", "b", "c", "d"].into_iter().for_each(|function| server.fill_file(2, function));
    assert_eq!(contents(folder).0, "ccdd");
    drop(server);

    let status = fs::metadata(&files(folder)[0]).unwrap();
    assert_eq!(status.permissions().mode() & 0o777, 0o600);
    let foreign =
        ["kept.rawdata", "history_00000001_20200101T000000Z.rawdata", "history_00000002_notesZ.rawdata"]
            .map(|name| folder.join(name));
    fs::copy(folder.join(files(folder).last().unwrap()), &foreign[0]).unwrap();
    fs::copy(&foreign[0], &foreign[1]).unwrap();
    fs::write(&foreign[2], "notes").unwrap();
    let bytes = status.len() * 7 / 2;
    let server = Server::start(folder, Retention { bytes, ..UNBOUNDED }, (8, BOOT)).unwrap();
    for function in ["e", "f", "g", "h"] {
        server.fill_file(2, function);
        let own = files(folder).into_iter().filter(|path| !foreign.contains(path));
        assert!(own.map(|path| fs::metadata(path).unwrap().len()).sum::<u64>() <= bytes);
    }
    foreign.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(contents(folder).0, "ffgghh");
}

#[test]
fn a_file_that_was_cut_anywhere_costs_only_its_own_end() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), UNBOUNDED, (0, BOOT)).unwrap();
    ["a", "b", "c"].into_iter().for_each(|function| server.fill_file(2, function));
    let middle = &files(folder.path())[1];
    let whole = fs::read(middle).unwrap();
    let mut seen = Vec::from_iter((0..=whole.len()).map(|length| {
        fs::write(middle, &whole[..length]).unwrap();
        contents(folder.path()).0
    }));
    seen.dedup();
    assert_eq!(seen, ["aacc", "aabcc", "aabbcc"]);
}

#[test]
fn a_folder_that_was_deleted_is_made_and_locked_again() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("history");
    let server = Server::start(&folder, UNBOUNDED, (0, BOOT)).unwrap();
    server.sample(1, "a");
    fs::remove_dir_all(&folder).unwrap();
    server.writer.settle(server.now());
    assert_eq!(server.writer.take_demand(), Some(Demand::NewSegment));
    server.writer.end_segment();
    server.sample(2, "b");
    assert_eq!(contents(&folder).0, "bb");
    assert!(matches!(Server::start(&folder, UNBOUNDED, (0, BOOT)), Err(OpenError::InUse(_))));
}
