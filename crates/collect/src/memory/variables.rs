//! Naming the data that accesses touched. It takes DWARF, so it is done last, hottest first.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_binaries::{DataName, Variables};
use stallscope_recording::{Append, Data, Frame, FrameId, ModuleId, Note, RegionId, without_indices};
use stallscope_stacks::Stacks;
use stallscope_stacks::naming::Namer;
use stallscope_types::{Address, ElfAddress};

const MAX_ADDRESSES: usize = 100_000;
const MAX_INSTRUCTIONS: usize = 500;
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
pub(super) struct VariableUses {
    members: FxHashMap<(RegionId, Address), Member>,
    pointees: FxHashMap<FrameId, u32>,
}

/// What to name, with the accesses that each stands for.
#[derive(Default)]
pub(super) struct VariableRequests(Vec<(u32, Request)>);

enum Request {
    Member { key: (RegionId, Address), variable: (ModuleId, ElfAddress), instruction: Frame },
    Pointee(FrameId, Frame),
}

impl VariableUses {
    pub(super) fn member(
        &mut self,
        region: RegionId,
        address: Address,
        variable: (ModuleId, ElfAddress),
        instruction: FrameId,
    ) {
        while self.members.len() >= MAX_ADDRESSES {
            self.members.retain(|_, member| {
                member.accesses /= 2;
                member.accesses > 0
            });
        }
        let member =
            self.members.entry((region, address)).or_insert(Member { accesses: 0, variable, instruction });
        member.accesses = member.accesses.saturating_add(1);
    }

    pub(super) fn pointees(&mut self, stack: &[FrameId]) {
        for frame in stack.iter().take(CALLERS) {
            let accesses = self.pointees.entry(*frame).or_default();
            *accesses = accesses.saturating_add(1);
        }
    }

    pub(super) fn into_requests(self, stacks: &Stacks) -> VariableRequests {
        let pointees =
            self.pointees.iter().map(|(id, accesses)| (*accesses, Request::Pointee(*id, stacks.frame(*id))));
        let mut requests: Vec<_> = pointees.collect();
        requests.sort_by_key(|(accesses, _)| Reverse(*accesses));
        requests.truncate(MAX_INSTRUCTIONS);
        requests.extend(self.members.iter().map(|(key, member)| {
            (
                member.accesses,
                Request::Member {
                    key: *key,
                    variable: member.variable,
                    instruction: stacks.frame(member.instruction),
                },
            )
        }));
        requests.sort_by_key(|(accesses, _)| Reverse(*accesses));
        VariableRequests(requests)
    }
}

impl VariableRequests {
    /// Adds the names to `out`, and a note if the time ran out.
    pub(super) fn answer(self, namer: &Namer, out: &mut impl Append) {
        let (started, mut data) = (Instant::now(), Data::default());
        let has_time = || started.elapsed() < BUDGET;
        let mut open: FxHashMap<ModuleId, Option<Variables>> = FxHashMap::default();
        let address = |frame: Frame| Some(namer.place(frame)?.1);
        let mut fields = FxHashMap::default();
        let mut note_field = |DataName { variable, field }| {
            fields.extend(field.map(|field| (without_indices(&variable), field)));
            variable
        };
        for (_, request) in self.0.into_iter().take_while(|_| has_time()) {
            let (Request::Member { variable: (module, _), .. } | Request::Pointee(_, Frame { module, .. })) =
                request;
            let Some(binary) = namer.binary(module) else { continue };
            let Some(variables) = open.entry(module).or_insert_with(|| Variables::open(Arc::clone(binary)))
            else {
                continue;
            };
            match request {
                Request::Member { key, variable, instruction } => {
                    let near = Some(instruction).filter(|frame| frame.module == module).and_then(address);
                    let name = variables.at(variable.1, near, &has_time);
                    data.members.extend(name.map(|name| (key.0, key.1, note_field(name))));
                }
                Request::Pointee(id, frame) => {
                    let name = address(frame).and_then(|at| variables.behind(at, &has_time));
                    data.pointees.extend(name.map(|name| (id, note_field(name))));
                }
            }
        }
        let note = format!(
            "Members and types were looked up for the hottest data only, because that took {} s.",
            BUDGET.as_secs()
        );
        out.append(Data { fields: fields.into_iter().collect(), ..data });
        if !has_time() {
            out.append(Note::Remark(note));
        }
    }
}
