//! Following frame pointers from where the copy of the stack ends.
//!
//! A frame record holds a return address into the caller of the function that made it. So the chain is right for as
//! long as each function makes one. It passes over the caller of a function that does not, and may be garbage from there.
//! It is followed past such a function only into Go's code, which never uses the register for anything else, and the
//! frames count only if they lead to a root or are many.

use stallscope_types::{Address, CutReason};

use super::rule::Step;
use super::{CallPath, Code, Conventions};

/// This many Go frames in a row are unlikely to be garbage.
const MIN_TRUSTED_GO_FRAMES: usize = 8;

/// How a chain ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChainEnd {
    Root,
    /// At a function that makes no frame record.
    Broken,
    /// It has no more addresses in code.
    Exhausted,
    /// The same in the middle of a goroutine, where only the kernel's limit on its length ends it.
    Limit,
}

impl ChainEnd {
    /// How the stack ends, given the reason if the chain has not reached a root.
    pub(super) fn or(self, reason: CutReason) -> Result<(), CutReason> {
        match self {
            Self::Root => Ok(()),
            Self::Limit => Err(CutReason::ChainLimit),
            Self::Broken | Self::Exhausted => Err(reason),
        }
    }
}

/// The last frame that is known.
#[derive(Clone, Copy)]
pub(super) struct Callee {
    pub(super) address: Address,
    /// Whether the frame pointer points at its own record.
    pub(super) has_record: bool,
    /// Whether its thread has left the goroutine that called it. That may since have run elsewhere and written over
    /// its records, so they count only if the calls in the code confirm them. The thread's own stack is whole without
    /// them.
    pub(super) leaves_goroutine: bool,
}

/// Appends the frames of a call chain that the kernel collected, for a sample that has no copy of the stack to check
/// it against. `chain` starts with the sampled instruction, and is followed as far as its addresses are in code.
pub fn follow_chain<C: Code>(chain: impl Iterator<Item = u64>, code: &mut C, frames: &mut Vec<C::Frame>) {
    let mut previous = None;
    for (depth, address) in chain.enumerate() {
        let address = Address(address.wrapping_sub((depth > 0).into()));
        if let Some(frame) = code.frame_at(address) {
            frames.push(frame);
            previous = Some(address);
        } else if !may_be_crosscall2_record(previous.take(), code) {
            break;
        }
    }
}

/// Whether to skip an entry of a chain that is not in code, given the entry before it. From Go 1.21, `crosscall2` links
/// one more frame record, which has no return address.
fn may_be_crosscall2_record(previous: Option<Address>, code: &mut impl Code) -> bool {
    previous.and_then(|address| code.at(address)).is_some_and(|(_, rule)| rule.is_go())
}

/// Appends the callers of `callee`, given the `returns` in the records from its frame pointer on.
pub(super) fn follow<C: Code>(
    mut callee: Callee,
    returns: impl Iterator<Item = u64>,
    arch: &Conventions,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> ChainEnd {
    // How many frames there were at the first doubtful step, and at the end of the thread's own stack.
    let (mut certain, mut own) = (None, callee.leaves_goroutine.then_some(frames.len()));
    let (mut go_frames, mut calls) =
        (0, returns.map_while(|address| (address & arch.address_mask).checked_sub(1)).map(Address));
    let mut previous = None;
    let has_run_out = loop {
        let Some(call) = calls.next() else { break true };
        let Some((frame, rule)) = code.at(call) else {
            if may_be_crosscall2_record(previous.take(), code) {
                go_frames = 0;
                continue;
            }
            break false;
        };
        let (is_root, is_go, has_record) = (rule.is_root(), rule.is_go(), rule.0.has_record(arch));
        let leaves_goroutine = matches!(&rule.0, Step::Switch(switch) if switch.leaves_goroutine);
        if !callee.has_record || callee.leaves_goroutine {
            let path = is_go.then(|| code.call_path(call, callee.address));
            let Some(path) = path.filter(|path| path.is_some() || !callee.leaves_goroutine) else {
                break false;
            };
            certain.get_or_insert(frames.len());
            frames.extend(match path {
                Some(CallPath::Direct) => None,
                Some(CallPath::Through(distance)) => {
                    code.at(Address(call.0.wrapping_add_signed(distance))).map(|(frame, _)| frame)
                }
                None => Some(code.missing()),
            });
        }
        frames.push(frame);
        if is_root {
            return ChainEnd::Root;
        }
        own = own.or(leaves_goroutine.then_some(frames.len()));
        callee = Callee { address: call, has_record, leaves_goroutine };
        previous = Some(call);
        go_frames = if is_go { go_frames + 1 } else { 0 };
    };
    if has_run_out && go_frames >= MIN_TRUSTED_GO_FRAMES && own.is_none() {
        return ChainEnd::Limit;
    }
    frames.truncate(own.or(certain).unwrap_or(frames.len()));
    match own {
        Some(_) => ChainEnd::Root,
        None if certain.is_some() || !callee.has_record => ChainEnd::Broken,
        None => ChainEnd::Exhausted,
    }
}
