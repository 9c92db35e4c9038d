//! Text from the command line and from the kernel.

use stallscope_host::{DrmClient, Host};
use stallscope_perf::event::Catalog;

thread_local! {
    static CATALOG: Catalog = Catalog::new(&Host::at(concat!(env!("CARGO_MANIFEST_DIR"), "/machine")));
}

/// The argument of `-e`, on a machine with two kinds of core. Counts its groups.
pub fn events(input: &[u8]) -> usize {
    match CATALOG.with(|catalog| catalog.parse(&String::from_utf8_lossy(input))) {
        Ok(groups) => groups.len(),
        Err(error) => {
            assert!(!error.to_string().is_empty());
            0
        }
    }
}

/// A tracepoint's `format` file, which also serves as a record of that format. Counts the fields in that.
pub fn tracepoint(input: &[u8]) -> usize {
    let fields = stallscope_perf::tracepoint::fields(&String::from_utf8_lossy(input));
    stallscope_perf::tracepoint::render(&fields, input);
    fields.iter().filter(|field| field.number(input).is_some() | field.bytes(input).is_some()).count()
}

/// A file of `/proc/PID/fdinfo`. Gives 1 if it is a GPU driver's.
pub fn fdinfo(input: &[u8]) -> usize {
    DrmClient::parse(&String::from_utf8_lossy(input)).iter().count()
}
