//! Writes perf.data as `perf record` on a 32-bit big-endian board does.

const KERNEL_MODE: u16 = 1;
const PID: u32 = 321;
/// IP, TID, TIME and PERIOD.
const SAMPLE_TYPE: u64 = 0x107;
pub(crate) const PERIOD_NS: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct BoardFile {
    records: Vec<u8>,
    time: u64,
}

fn padded(text: &str, multiple: usize) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(multiple), 0);
    bytes
}

fn u64s(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn u32s(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

impl BoardFile {
    /// A recording of one process, on a kernel whose code lies from `start` to `end`.
    pub(crate) fn new(start: u64, end: u64) -> Self {
        let mut file = Self::default();
        file.kernel_mapping("[kernel.kallsyms]_text", start, end - start, start);
        file.record_with_sample_id(3, 0, &[u32s(&[PID, PID]), padded("iperf", 8)].concat());
        file
    }

    pub(crate) fn kernel_mapping(&mut self, name: &str, start: u64, length: u64, offset: u64) {
        self.record_with_sample_id(
            1,
            KERNEL_MODE,
            &[u32s(&[u32::MAX, 0]), u64s(&[start, length, offset]), padded(name, 8)].concat(),
        );
    }

    fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.records.extend(
            [&kind.to_be_bytes()[..], &misc.to_be_bytes(), &(8 + body.len() as u16).to_be_bytes(), body]
                .concat(),
        );
    }

    fn record_with_sample_id(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.record(kind, misc, &[body, &[0; 16]].concat());
    }

    /// Adds `count` samples in kernel mode, spread over the 256 bytes from `address`.
    pub(crate) fn kernel_samples(&mut self, address: u64, count: u64) {
        for index in 0..count {
            self.time += PERIOD_NS;
            let body = [u64s(&[address + index * 4 % 256]), u32s(&[PID, PID]), u64s(&[self.time, PERIOD_NS])];
            self.record(9, KERNEL_MODE, &body.concat());
        }
    }

    pub(crate) fn finish(self, kernel_release: &str) -> Vec<u8> {
        // cpu-clock. Big-endian bit fields start at the top bit: mmap, comm and sample_id_all.
        let flags = 1 << (63 - 8) | 1 << (63 - 9) | 1 << (63 - 18);
        let event = [u32s(&[1, 96]), u64s(&[0, PERIOD_NS, SAMPLE_TYPE, 0, flags]), vec![0; 48 + 16]].concat();
        let (records_at, event_size) = (104 + event.len() as u64, event.len() as u64);
        let mut file = b"2ELIFREP".to_vec();
        file.extend(u64s(&[104, event_size, 104, event_size, records_at, self.records.len() as u64, 0, 0]));
        // The bitmap is an array of 32-bit longs: hostname, release and architecture.
        file.extend(u32s(&[1 << 3 | 1 << 4 | 1 << 6, 0, 0, 0, 0, 0, 0, 0]));
        file.extend([event, self.records].concat());
        let features = ["board", kernel_release, "ppc"].map(|text| [u32s(&[64]), padded(text, 64)].concat());
        let first = file.len() as u64 + 3 * 16;
        file.extend((0..3).flat_map(|index| u64s(&[first + index * 68, 68])));
        [file, features.concat()].concat()
    }
}
