use proptest::prelude::*;

use super::*;

fn add_pass(file: &Arc<MemoryFile>, functions: &[&str]) {
    let writer = begin(file.clone(), PassKind::CPU);
    write_segment(&writer, false, &(0..).zip(functions.iter().copied()).collect::<Vec<_>>());
    writer.end(Timestamp(9 * SECOND));
}

fn file(functions: &[&str]) -> Arc<MemoryFile> {
    let file = MemoryFile::new();
    add_pass(&file, functions);
    file
}

#[test]
fn a_file_cut_anywhere_has_names_for_all_its_samples() {
    let whole = file(&["a", "b", "c"]).bytes();
    let mut most = 0;
    for length in 0..whole.len() {
        let Ok(recording) = open(whole[..length].to_vec(), &ALL_TIME) else { continue };
        let sampled = sampled(&recording);
        assert_eq!(sampled, ["a", "b", "c"][..sampled.len()]);
        assert!(recording.all_passes[0].cut_short && recording.notes.is_empty());
        most = most.max(sampled.len());
    }
    assert_eq!(most, 3);
    assert!(!open(whole, &ALL_TIME).unwrap().all_passes[0].cut_short);
}

#[test]
fn a_pass_after_a_torn_one_is_read() {
    let file = file(&["a", "b"]);
    let torn_length = file.bytes().len() - 5;
    file.0.lock().unwrap().truncate(torn_length);
    add_pass(&file, &["c"]);
    let recording = file.read().unwrap();
    assert_eq!(sampled(&recording), ["a", "b", "c"]);
    assert_eq!(recording.all_passes.iter().map(|pass| pass.cut_short).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn unknown_chunks_are_skipped_and_each_known_kind_has_a_version_of_its_own() {
    let with_chunk = |kind, version| {
        let file = file(&["a"]);
        file.append(&chunk::frame(kind, version, 1, b"anything").unwrap()).unwrap();
        file.read()
    };
    let recording = with_chunk(900, 7).unwrap();
    assert!(recording.notes.is_empty() && recording.all_passes.len() == 1 && sampled(&recording) == ["a"]);
    assert!(matches!(with_chunk(Samples::KIND, 5), Err(ReadError::NewerChunk { kind: 4, version: 5 })));
    assert!(matches!(with_chunk(Gpu::KIND, 3), Err(ReadError::NewerChunk { kind: 15, version: 3 })));
}

#[test]
fn a_pass_is_what_the_file_says_also_without_data_or_of_an_unknown_kind() {
    let file = file(&["a"]);
    begin(file.clone(), PassKind::SCHED);
    write_segment(&begin(file.clone(), PassKind::named("later")), false, &[(0, "b")]);
    let recording = file.read().unwrap();
    assert_eq!(recording.passes_of(PassKind::SCHED).count(), 1);
    assert_eq!(sampled(&recording), ["a"]);
}

#[test]
fn a_file_that_changes_while_it_is_open_is_an_error_and_no_smaller_profile() {
    use std::os::unix::fs::FileExt;
    let bytes = file(&["a", "b"]).bytes();
    for is_truncated in [true, false] {
        let disk = tempfile::tempfile().unwrap();
        disk.write_all_at(&bytes, 0).unwrap();
        let recording = disk.read().unwrap();
        assert!(sampled(&recording) == ["a", "b"] && recording.check_streams().is_ok());
        if is_truncated { disk.set_len(20) } else { disk.write_all_at(&vec![0; bytes.len()], 0) }.unwrap();
        sampled(&recording);
        let message = recording.check_streams().unwrap_err().to_string();
        assert!(message.contains(if is_truncated { "truncated" } else { "overwritten" }), "{message}");
    }
}

proptest! {
    #[test]
    fn a_flipped_byte_is_reported_and_never_gives_a_wrong_name(at: prop::sample::Index, flip in 1u8..) {
        let mut bytes = file(&["a", "b", "c"]).bytes();
        let at = 16 + at.index(bytes.len() - 16);
        bytes[at] ^= flip;
        let recording = open(bytes, &ALL_TIME).unwrap();
        prop_assert!(!recording.notes.is_empty() || recording.all_passes[0].cut_short);
        let sampled = sampled(&recording);
        let named: Vec<_> = sampled.iter().filter(|name| *name != "damaged").collect();
        prop_assert!(named.len() >= 2 && named.is_sorted() && named.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
