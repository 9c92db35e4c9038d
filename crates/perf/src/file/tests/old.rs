//! Files from old kernels and old versions of perf.

use std::path::Path;

use super::*;

#[test]
fn mmap2_is_read_with_and_without_protection_and_flags() {
    for w in BOTH {
        let mmap = |time, newer: &[u32], path: &[u8]| {
            let place = w.words(&[0x1000, 0x1000, 0, 0, 9, 0]);
            w.record(
                sys::PERF_RECORD_MMAP2,
                2,
                &[&w.halves(&[1, 1]), &place, &w.halves(newer), path, &w.stamp(1, time)],
            )
        };
        let records =
            [mmap(1, &[], b"/lib/ld-2.17.so\0"), mmap(2, &[], b"[vdso]\0\0"), mmap(3, &[5, 1], b"/bin/sh\0")];
        let (mapped, _) = read_intact(&w.pipe(Attr::default(), &records), |_, time, record| match record {
            Record::Mmap(mmap) => Some(format!("{time} {} {}", mmap.path.display(), mmap.shared)),
            _ => None,
        });
        assert_eq!(mapped, ["1 /lib/ld-2.17.so false", "2 [vdso] false", "3 /bin/sh true"]);
    }
}

#[test]
fn tasks_are_read_without_times_threads_or_stamps() {
    for w in BOTH {
        let records = [
            w.record(sys::PERF_RECORD_FORK, 0, &[&w.halves(&[5, 4])]),
            w.record(sys::PERF_RECORD_COMM, 0, &[&w.halves(&[5, 6]), b"a-rather-long-1\0"]),
            w.record(sys::PERF_RECORD_EXIT, 0, &[&w.halves(&[5, 4, 6, 4])]),
        ];
        let (seen, _) = read_intact(&w.pipe(Attr::default(), &records), |_, time, record| match record {
            Record::Fork { child, synthetic: false, .. } => Some((time, child.tid.0)),
            Record::Comm { task, name: b"a-rather-long-1", .. } | Record::Exit(task) => {
                Some((time, task.tid.0))
            }
            _ => None,
        });
        assert_eq!(seen, [(0, 5), (0, 6), (0, 6)]);
    }
}

#[test]
fn the_first_version_is_read_with_each_size_of_header() {
    for (w, size) in BOTH.into_iter().flat_map(|w| [56, 72, 104].map(|size| (w, size))) {
        let attr = w.attr(Attr { kind: sys::PERF_TYPE_TRACEPOINT, config: 7, ..Attr::default() });
        let mut event_type = [&w.words(&[7])[..], b"sched:nap"].concat();
        event_type.resize(72, 0);
        let header = w.words(&[size, 80, size, 80, size + 152, 24, size + 80, 72, 0, 0, 0, 0]);
        let parts = [
            b"PERFFILE",
            &header[..size as usize - 8],
            &attr[..64],
            &[0; 16],
            &event_type,
            &w.sample(1, 5, &[]),
        ];
        let (times, description) = read_intact(&parts.concat(), sample_time);
        assert_eq!(times, [5]);
        assert_eq!(names(&description), [if size == 56 { "tracepoint/7/" } else { "sched:nap" }]);
    }
}

#[test]
fn an_attribute_in_a_pipe_may_give_no_size() {
    for w in BOTH {
        let mut attr = w.attr(Attr::default());
        attr[4..8].fill(0);
        let parts =
            [b"PERFFILE".to_vec(), w.words(&[16]), w.record(64, 0, &[&attr[..64]]), w.sample(1, 5, &[])];
        assert_eq!(read_intact(&parts.concat(), sample_time).0, [5]);
    }
}

#[test]
fn build_ids_are_read_with_and_without_a_pid() {
    for (w, pid) in BOTH.into_iter().flat_map(|w| [(w, &[][..]), (w, &[0xff; 4])]) {
        let entry = w.record(0, 2, &[pid, &[0xab; 20], &[0; 4], b"/bin/sh\0", &[0; 56]]);
        let (_, description) =
            read_intact(&w.file(&[Attr::default()], &[w.sample(1, 5, &[])], &[(2, entry)]), sample_time);
        assert_eq!(
            description.build_id(Path::new("/bin/sh")),
            stallscope_types::BuildId::new(&[0xab; 20]).as_ref()
        );
    }
}
