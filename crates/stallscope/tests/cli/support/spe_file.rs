//! Writes perf.data as `perf record -e arm_spe//` does on a Neoverse N1.

pub(crate) const PID: u32 = 700;
pub(crate) const MIDR: u64 = 0x410f_d0c0;
const PMU: u64 = 8;
/// IP, TID, TIME, CPU and IDENTIFIER.
const SAMPLE_TYPE: u64 = 0x1_0087;

fn u64s(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn record(kind: u64, body: &[u64]) -> Vec<u8> {
    [u64s(&[kind | (8 + 8 * body.len() as u64) << 48]), u64s(body)].concat()
}

/// A packet of the trace. The header says how much of `value` it takes.
pub(crate) fn packet(header: u8, value: u64) -> Vec<u8> {
    [&[header], &value.to_le_bytes()[..1 << (header >> 4 & 3)]].concat()
}

/// A file with one trace for each CPU, of a process with two threads.
pub(crate) fn spe_file(traces: &[Vec<u8>]) -> Vec<u8> {
    let mut records = [record(79, &[0, 1, 0]), record(70, &[4, PMU, 1])].concat();
    for tid in [PID, PID + 1] {
        let task = u64::from(PID) | u64::from(tid) << 32;
        records.extend(record(3, &[task, u64::from_le_bytes(*b"server\0\0"), task, 1, 0, 1]));
    }
    for (cpu, trace) in (0u64..).zip(traces) {
        let mut trace = trace.clone();
        trace.resize(trace.len().next_multiple_of(8), 0);
        records.extend(
            [record(71, &[trace.len() as u64, 0, 0, cpu | u64::from(PID) << 32, cpu]), trace].concat(),
        );
    }
    let (sample_id_all, cpu_id_feature) = (1 << 18, 1 << 9);
    let event =
        [u64s(&[PMU | 112 << 32, 1, 1024, SAMPLE_TYPE, 4, sample_id_all]), vec![0; 64], u64s(&[104, 8])]
            .concat();
    let length = records.len() as u64;
    let header = u64s(&[104, 128, 112, 128, 240, length, 0, 0, cpu_id_feature, 0, 0, 0, 1]);
    let cpu_id = [&64u32.to_le_bytes()[..], format!("{MIDR:#018x}").as_bytes(), &[0; 46]].concat();
    [b"PERFILE2".to_vec(), header, event, records, u64s(&[240 + length + 16, 68]), cpu_id].concat()
}
