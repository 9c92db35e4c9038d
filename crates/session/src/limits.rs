//! The limits of our own process that a measurement changes. A launched command gets them as they were.

use std::io;
use std::process::{Child, Command};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stallscope_host::Host;

/// If memory runs out while we record, the kernel is to kill us and not the target.
const FIRST_TO_BE_KILLED: i32 = 1000;

static GIVEN_OOM_SCORE: OnceLock<Option<i32>> = OnceLock::new();
static GIVEN_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Lets us open as many files as we may. Failing is no obstacle, since events can spill into further descriptor tables.
pub fn raise_descriptor_limit() {
    let given = *GIVEN_DESCRIPTOR_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..given });
}

/// Has the sessions that start from now on leave it to the kernel whom to kill when memory runs out.
pub fn keep_oom_score() {
    GIVEN_OOM_SCORE.get_or_init(|| None);
}

pub(crate) fn raise_oom_score(host: &Host) {
    GIVEN_OOM_SCORE.get_or_init(|| host.replace_oom_score(FIRST_TO_BE_KILLED));
}

/// Starts `command` with the limits that we were given.
pub(crate) fn spawn_as_given(host: &Host, command: &mut Command) -> io::Result<Child> {
    GIVEN_DESCRIPTOR_LIMIT.get().map_or(Ok(()), |limit| setrlimit(Resource::Nofile, *limit))?;
    let score = GIVEN_OOM_SCORE.get().copied().flatten().inspect(|score| _ = host.replace_oom_score(*score));
    let child = command.spawn();
    score.inspect(|_| _ = host.replace_oom_score(FIRST_TO_BE_KILLED));
    raise_descriptor_limit();
    child
}
