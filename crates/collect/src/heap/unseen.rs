//! Recognising the programs whose allocations cannot be seen.

use std::collections::BTreeSet;
use std::path::Path;

use stallscope_binaries::Binary;
use stallscope_recording::UnseenReason;

/// A build may run thousands of programs, and a few say enough.
const MAX_PROGRAMS: usize = 32;

/// Programs by name, each with a reason.
#[derive(Default)]
pub(super) struct Unseen(pub(super) BTreeSet<(String, UnseenReason)>);

impl Unseen {
    pub(super) fn add(&mut self, program: &Path, reason: UnseenReason) {
        let name =
            stallscope_host::without_deleted(program).file_name().unwrap_or_default().to_string_lossy();
        self.0.extend((self.0.len() < MAX_PROGRAMS).then(|| (name.into_owned(), reason)));
    }
}

pub(super) fn is_jvm(library: &Path) -> bool {
    library.file_name().is_some_and(|name| name == "libjvm.so")
}

pub(super) fn is_go(program: &Binary) -> bool {
    [".go.buildinfo", ".gopclntab"].iter().any(|section| program.section_address(section).is_some())
}

/// Why the heap layer would not see all that `program` allocates, as far as its file shows.
pub(super) fn for_layer(program: &Binary) -> Option<UnseenReason> {
    if is_go(program) {
        Some(UnseenReason::Go)
    } else if program.interpreter().is_none() {
        // The loader itself may be run as a program, and it then preloads too.
        let is_loader = program.exported(&["__tls_get_addr"])[0].is_some();
        (program.is_found() && !is_loader).then_some(UnseenReason::Static)
    } else {
        program.exported(&["malloc"])[0].map(|_| UnseenReason::OwnAllocator)
    }
}
