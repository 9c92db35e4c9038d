//! Naming the static variables that futexes are in. That reads symbols and DWARF, so the thread that writes does it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_binaries::{Binary, Variables, demangle};
use stallscope_recording::{Blocker, WaitObject};
use stallscope_types::{Address, ElfAddress, Pid};

use crate::sampling::Live;

/// No lock or condition variable is larger, so a variable that is has the futex in one of its members.
const LARGEST_LOCK: u64 = 56;
/// For reading DWARF, in each interval.
const BUDGET: Duration = Duration::from_millis(200);
/// The members of the standard libraries' locks start like this.
const INNER_MEMBERS: [&str; 4] = [".__", "._M_", ".inner.", ".futex"];

/// By the path of a file and an address in it.
type Members = Arc<Mutex<FxHashMap<(String, ElfAddress), Option<String>>>>;

struct Request {
    binary: Arc<Binary>,
    path: String,
    address: ElfAddress,
    /// Idle threads have many futexes, which are not worth reading DWARF for.
    has_been_woken: bool,
}

/// The futexes of one chunk, by the index of their blocker. One that is not static has no request.
#[derive(Default)]
pub(super) struct LockNames {
    requests: FxHashMap<u32, Option<Request>>,
    members: Members,
}

impl LockNames {
    pub(super) fn request(
        &mut self,
        live: &mut Live<'_>,
        blocker: u32,
        (pid, address): (Pid, Address),
        was_woken: bool,
    ) {
        let request = self.requests.entry(blocker).or_insert_with(|| {
            let file = live.stacks.static_data_at(&mut live.machine, pid, address)?;
            Some(Request {
                path: file.path(),
                address: file.address,
                binary: file.binary,
                has_been_woken: false,
            })
        });
        request.iter_mut().for_each(|request| request.has_been_woken |= was_woken);
    }

    pub(super) fn take(&mut self) -> Self {
        Self { requests: std::mem::take(&mut self.requests), members: Arc::clone(&self.members) }
    }

    pub(super) fn answer(self, blockers: &mut [Blocker]) {
        let (started, mut members) =
            (Instant::now(), self.members.lock().unwrap_or_else(PoisonError::into_inner));
        let has_time = || started.elapsed() < BUDGET;
        for (index, request) in self.requests {
            let Some(Request { binary, path, address, has_been_woken }) = request else { continue };
            let Some((bounds, symbol)) = binary.variable(address) else { continue };
            let mut name = demangle(&symbol).name;
            if bounds.end.0 - bounds.start.0 > LARGEST_LOCK {
                let key = (path, address);
                if has_been_woken && has_time() && !members.contains_key(&key) {
                    let member = Variables::open(Arc::clone(&binary))
                        .and_then(|it| Some(it.at(address, None, &has_time)?.variable));
                    members.insert(key.clone(), member.map(outer_part));
                }
                let by_offset = || format!("{name}+{}", address.0 - bounds.start.0);
                name = members.get(&key).cloned().flatten().unwrap_or_else(by_offset);
            }
            if let WaitObject::Futex { variable, .. } = &mut blockers[index as usize].object {
                *variable = Some(name);
            }
        }
    }
}

/// `server.lock` for `server.lock._M_mutex.__data.__lock`.
fn outer_part(mut path: String) -> String {
    path.truncate(INNER_MEMBERS.iter().filter_map(|start| path.find(start)).min().unwrap_or(path.len()));
    path
}
