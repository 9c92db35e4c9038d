//! Accesses from SPE and PEBS, against what perf makes of the same bytes.

use std::fs;

use stallscope_perf::file::PerfFile;
use stallscope_perf::spe::operations;
use stallscope_perf::{Mode, Record};
use stallscope_types::{Direction, Supplier};

use crate::support::Lab;
use crate::support::needs::corpus;
use crate::support::spe_file::{MIDR, PID, packet, spe_file};

/// Ticks, thread, instruction and whether it is the user's; then a data address, whether it is written, and cycles.
type Decoded = (u64, u64, u64, bool, Option<(u64, bool, u64)>);

/// perf prints 56 bits of an address.
const ADDRESS_BITS: u64 = (1 << 56) - 1;

fn number(text: &str) -> u64 {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
}

fn ours(trace: &[u8]) -> Vec<Decoded> {
    let all = operations(trace, MIDR).into_iter().map(|(ticks, operation)| {
        let memory = operation.memory.map(|access| {
            (access.address.0 & ADDRESS_BITS, access.direction.writes(), access.latency.into())
        });
        (
            ticks,
            operation.tid.unwrap().0.into(),
            operation.ip.0 & ADDRESS_BITS,
            operation.mode == Mode::User,
            memory,
        )
    });
    all.collect()
}

/// Reads the packets that `perf report -D` prints.
fn perfs(dump: &str) -> Vec<Decoded> {
    let (mut all, mut tid, mut ip, mut data, mut writes, mut cycles) =
        (Vec::new(), 0, (0, false), None, None, 0);
    for line in dump.lines().filter(|line| line.starts_with(".  ")) {
        match line.get(61..).unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
            ["PC", address, level, _] => ip = (number(address), level == "el0"),
            ["CONTEXT", context, _] => tid = number(context),
            ["VA", address] => data = Some(number(address) & ADDRESS_BITS),
            [kind @ ("LD" | "ST"), ref flags @ ..] => writes = Some(kind == "ST" || flags.contains(&"AT")),
            ["LAT", total, "TOT"] => cycles = number(total),
            ["TS", ticks] => {
                let memory =
                    data.take().zip(writes.take()).map(|(address, writes)| (address, writes, cycles));
                all.push((number(ticks), tid, ip.0, ip.1, memory));
            }
            _ => {}
        }
    }
    all
}

#[test]
fn the_corpus_spe_records_decode_as_perf_decodes_them() {
    needs!("corpus");
    let expected = perfs(&fs::read_to_string(corpus().join("arm-spe/two-records.decoded.txt")).unwrap());
    assert!(expected.len() == 2 && expected[0].4.is_some(), "{expected:?}");
    assert_eq!(ours(&fs::read(corpus().join("arm-spe/two-records.spe")).unwrap()), expected);
    let view = Lab::new().json("stallscope report -t memory --json \"$CORPUS/arm-spe/synthetic.perf.data\"");
    assert!(view["source"] == "spe" && view["unresolved"][0]["reason"] == "in-kernel", "{view:#}");
}

#[test]
fn generated_spe_streams_decode_as_perf_decodes_them() {
    needs!("perf");
    let mut state = 7u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 8) % below
    };
    let mut trace = Vec::new();
    for ticks in 1..=3000 {
        let operation = match random(12) {
            0 => packet(0x48, 0),
            1 => packet(0x4a, 1),
            kind => {
                packet(0x49, [0x00, 0x01, 0x04, 0x05, 0x06, 0x07, 0x0a, 0x12, 0x13, 0x08][kind as usize - 2])
            }
        };
        let data = if operation[0] == 0x49 {
            packet(0xb2, random(1 << 48) | random(256) << 56)
        } else {
            packet(0xb1, random(1 << 48))
        };
        let mut packets = vec![
            packet(0xb0, random(1 << 48) | random(3) << 61 | 1 << 63),
            packet(0x64 + random(2) as u8, random(1 << 22)),
            operation,
            data,
            packet(0x42 + 0x10 * random(4) as u8, random(1 << 12)),
            packet(0x43 + 0x10 * random(2) as u8, random(15)),
            packet(0x98, random(4096)),
            packet(0x99, random(4096)),
            packet(0xb3, random(1 << 48)),
            // A counter with a long header, whose low bits are those of the total latency.
            [vec![0x21], packet(0x98, random(4096))].concat(),
            vec![0; random(9) as usize],
        ];
        while !packets.is_empty() {
            trace.extend(packets.swap_remove(random(packets.len() as u64) as usize));
        }
        trace.extend(packet(0x71, ticks));
    }
    let lab = Lab::new();
    fs::write(lab.path("spe.data"), spe_file(std::slice::from_ref(&trace))).unwrap();
    let expected = perfs(&String::from_utf8_lossy(&lab.output("perf report -D -i spe.data").stdout));
    assert_eq!(expected.len(), 3000);
    ours(&trace).iter().zip(&expected).for_each(|(ours, perfs)| assert_eq!(ours, perfs));
    assert_eq!(ours(&trace).len(), 3000);
}

#[test]
fn an_spe_file_gives_a_verdict_with_its_evidence_or_says_that_it_lacks_times() {
    let lab = Lab::new();
    let view = |is_timed: bool| {
        let trace = |thread: u64| {
            let record = |round: u64| {
                let end =
                    if is_timed { packet(0x71, 1000 + round * 200_000 + thread * 7000) } else { vec![0x01] };
                let (instruction, data) =
                    (packet(0xb0, (0x40_1000 + 64 * thread) | 1 << 63), packet(0xb2, 0x42_0040 + 8 * thread));
                [
                    instruction,
                    packet(0x64, u64::from(PID) + thread),
                    packet(0x49, 1 - thread),
                    data,
                    packet(0x98, 200),
                    packet(0x43, 9),
                    end,
                ]
                .concat()
            };
            (0..1000).flat_map(record).collect()
        };
        fs::write(lab.path("spe.data"), spe_file(&[trace(0), trace(1)])).unwrap();
        lab.json("stallscope report -t memory --json spe.data")
    };
    let (timed, untimed) = (view(true), view(false));
    let line = &timed["lines"][0];
    assert!(line["verdict"] == "false-sharing" && line["address"] == 0x42_0040, "{timed:#}");
    assert!(line["peer_loads"] == 1000 && line["latency_cycles"] == 200, "{timed:#}");
    assert!(untimed["warnings"].to_string().contains("2000 accesses have no time"), "{untimed:#}");
}

#[test]
fn spe_records_that_name_no_thread_are_not_given_to_the_first() {
    let lab = Lab::new();
    let access = [packet(0xb0, 0x40_1000 | 1 << 63), packet(0x49, 1), packet(0xb2, 0x42_0040)].concat();
    let named = [access.clone(), packet(0x64, PID.into()), packet(0x71, 1000)].concat();
    fs::write(lab.path("spe.data"), spe_file(&[named, [access, packet(0x71, 2000)].concat()])).unwrap();
    assert_eq!(lab.json("stallscope report -t memory --json spe.data")["samples"], 1);
}

#[test]
fn pebs_fields_are_those_that_perf_prints() {
    needs!("corpus");
    let path = corpus().join("perf_data_converter/perf.data.weight_struct");
    let mut found = Vec::new();
    let file = PerfFile::open(fs::File::open(&path).unwrap()).unwrap();
    file.read(|_, _, record| {
        if let Record::Sample(sample) = record
            && let Some(access) = sample.memory
        {
            assert_eq!(access.supplier, Supplier::Ordinary);
            found.push((
                sample.task.tid.0,
                access.address.0,
                access.direction == Direction::ReadWrite,
                access.latency,
                sample.ip.0,
            ));
        }
    })
    .unwrap();
    let script = fs::read_to_string(path.with_extension("weight_struct.script.txt")).unwrap();
    let expected = script.lines().map(|line| {
        let (words, hex) =
            (line.split_whitespace().collect::<Vec<_>>(), |word| u64::from_str_radix(word, 16).unwrap());
        let [tid, _, address, .., weight, ip] = words[..] else { panic!("{line}") };
        (tid.parse().unwrap(), hex(address), line.contains("LCK Yes"), weight.parse().unwrap(), hex(ip))
    });
    assert_eq!(found, expected.collect::<Vec<_>>());
    let view = Lab::new().json(&format!("stallscope report -t memory --json {}", path.display()));
    assert!(view["source"] == "pebs" && view["samples"] == 14 && view["resolved"] == 5, "{view:#}");
}
