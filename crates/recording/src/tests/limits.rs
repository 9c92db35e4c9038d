use super::*;

fn excess(write: impl FnOnce(&Arc<MemoryFile>, &Writer)) -> Option<Excess> {
    let file = MemoryFile::new();
    let writer = begin(file.clone(), PassKind::CPU);
    writer.end(Timestamp(1));
    write(&file, &writer);
    match file.read() {
        Ok(_) => None,
        Err(ReadError::PastLimit(excess)) => Some(excess),
        Err(other) => unreachable!("{other}"),
    }
}

/// The verdicts on a file at a limit, and on one just past it.
fn around(limit: usize, write: impl Fn(&Arc<MemoryFile>, &Writer, usize)) -> [Option<Excess>; 2] {
    [limit, limit + 1].map(|count| excess(|file, writer| write(file, writer, count)))
}

#[test]
fn a_bomb_is_refused_though_each_chunk_is_small_and_our_writer_makes_none() {
    let note = Note::Remark("a".repeat(1 << 20));
    let payload = zstd::bulk::compress(&postcard::to_stdvec(&note).unwrap(), 1).unwrap();
    let bomb = chunk::frame(Note::KIND, 1, 0, &payload).unwrap();
    let bombs = |count| excess(|file, _| file.append(&bomb.repeat(count)).unwrap());
    assert_eq!([bombs(15), bombs(20)], [None, Some(Excess::Inflation)]);

    let file = MemoryFile::new();
    let writer = begin(file.clone(), PassKind::CPU);
    (0..40).for_each(|_| writer.write(&note));
    assert!(file.read().unwrap().notes == [note]);
}

#[test]
fn damage_depth_and_counts_are_read_up_to_their_limits() {
    let damaged = around(1000, |file, _, count| file.append(&chunk::MARKER.repeat(count)).unwrap());
    assert_eq!(damaged, [None, Some(Excess::Damage)]);

    let deep = around(32_768, |_, writer, count| {
        let mut tables = Tables::default();
        (0..count).fold(Caller::Root, |caller, _| {
            Caller::Stack(tables.stacks.push(Stack { frame: Default::default(), caller }))
        });
        writer.write(&tables);
    });
    assert_eq!(deep, [None, Some(Excess::Depth)]);

    let passes =
        around(10_000, |file, _, count| (1..count).for_each(|_| _ = begin(file.clone(), PassKind::CPU)));
    assert_eq!(passes, [None, Some(Excess::Count(10_000, "passes"))]);

    let events = around(10_000, |_, writer, count| {
        let (mut tables, event) = (Tables::default(), Recording::default().events.values()[0].clone());
        (0..count).for_each(|index| _ = tables.events.push(Event { name: index.to_string(), ..event }));
        writer.write(&tables);
    });
    assert_eq!(events, [None, Some(Excess::Count(10_000, "events"))]);
}
