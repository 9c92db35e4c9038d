//! Naming the data that accesses touched. It takes DWARF, so it is done last, hottest first.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_binaries::Variables;
use stallscope_recording::{Data, Frame, FrameId, ModuleId, Note, RegionId, Writer};
use stallscope_types::{Address, ElfAddress};

use super::{Namer, Source};

const MOST_ADDRESSES: usize = 100_000;
const MOST_INSTRUCTIONS: usize = 500;
/// The user's code is this near to a lock or an atomic, even without optimisation.
const CALLERS: usize = 8;
const BUDGET: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct Member {
    accesses: u32,
    variable: (ModuleId, ElfAddress),
    instruction: FrameId,
}

/// How often each static address and each pointer was used.
#[derive(Default)]
pub(crate) struct Wanted {
    members: FxHashMap<(RegionId, Address), Member>,
    pointees: FxHashMap<FrameId, u32>,
}

/// What to name, with the accesses that each stands for.
#[derive(Default)]
pub(crate) struct VariableRequests(Vec<(u32, Request)>);

enum Request {
    Member { key: (RegionId, Address), variable: (ModuleId, ElfAddress), instruction: Option<Frame> },
    Pointee(FrameId, Frame),
}

impl Wanted {
    pub(crate) fn member(
        &mut self,
        region: RegionId,
        address: Address,
        variable: (ModuleId, ElfAddress),
        instruction: FrameId,
    ) {
        while self.members.len() >= MOST_ADDRESSES {
            self.members.retain(|_, member| {
                member.accesses /= 2;
                member.accesses > 0
            });
        }
        let member =
            self.members.entry((region, address)).or_insert(Member { accesses: 0, variable, instruction });
        member.accesses = member.accesses.saturating_add(1);
    }

    pub(crate) fn pointees(&mut self, stack: &[FrameId]) {
        for frame in stack.iter().take(CALLERS) {
            let accesses = self.pointees.entry(*frame).or_default();
            *accesses = accesses.saturating_add(1);
        }
    }

    pub(crate) fn requests(&self, frames: impl Iterator<Item = (FrameId, Frame)>) -> VariableRequests {
        let frames: FxHashMap<FrameId, Frame> = frames.collect();
        let pointees = self
            .pointees
            .iter()
            .filter_map(|(id, accesses)| Some((*accesses, Request::Pointee(*id, *frames.get(id)?))));
        let mut requests: Vec<_> = pointees.collect();
        requests.sort_by_key(|(accesses, _)| Reverse(*accesses));
        requests.truncate(MOST_INSTRUCTIONS);
        requests.extend(self.members.iter().map(|(key, member)| {
            (
                member.accesses,
                Request::Member {
                    key: *key,
                    variable: member.variable,
                    instruction: frames.get(&member.instruction).copied(),
                },
            )
        }));
        requests.sort_by_key(|(accesses, _)| Reverse(*accesses));
        VariableRequests(requests)
    }
}

impl Namer {
    /// Writes the names, and a note if the time ran out.
    pub(crate) fn write_variables(
        &self,
        requests: VariableRequests,
        writer: &mut Writer<impl io::Write>,
    ) -> io::Result<()> {
        let (started, mut data) = (Instant::now(), Data::default());
        let has_time = || started.elapsed() < BUDGET;
        let mut open: FxHashMap<ModuleId, Option<Variables>> = FxHashMap::default();
        let address = |frame: Frame| Some(self.sources.get(&frame.module)?.place(frame.offset)?.1);
        for (_, request) in requests.0.into_iter().take_while(|_| has_time()) {
            let (Request::Member { variable: (module, _), .. } | Request::Pointee(_, Frame { module, .. })) =
                request;
            let Some(Source::File(binary)) = self.sources.get(&module) else { continue };
            let Some(variables) = open.entry(module).or_insert_with(|| Variables::open(Arc::clone(binary)))
            else {
                continue;
            };
            match request {
                Request::Member { key, variable, instruction } => {
                    let near = instruction.filter(|frame| frame.module == module).and_then(address);
                    data.members
                        .extend(variables.at(variable.1, near, &has_time).map(|name| (key.0, key.1, name)));
                }
                Request::Pointee(id, frame) => data
                    .pointees
                    .extend(address(frame).and_then(|at| Some((id, variables.behind(at, &has_time)?)))),
            }
        }
        let note = format!(
            "Members and types were looked up for the hottest data only, because that took {} s.",
            BUDGET.as_secs()
        );
        writer.data(&data)?;
        if has_time() { Ok(()) } else { writer.note(&Note::Remark(note)) }
    }
}
