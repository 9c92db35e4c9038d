//! Going on along frame pointers where the copy of the stack ends.
//!
//! A frame record holds a return address into the caller of the function that made it. So the chain is right for as
//! long as each function makes one. It passes over the caller of a function that does not, and may be junk from there.
//! It is followed past such a function only into Go's code, which never uses the register for anything else, and the
//! frames count only if they lead to a root.

use stallscope_types::Address;

use super::rule::Step;
use super::{CallPath, Code, Conventions};

/// How a chain ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Root,
    /// At a function that makes no frame record.
    Broken,
    /// It has no more addresses in code.
    Exhausted,
}

/// The last frame that is known.
#[derive(Clone, Copy)]
pub(super) struct Callee {
    pub(super) address: Address,
    /// Whether the frame pointer points at its own record.
    pub(super) has_record: bool,
    /// Whether its thread has left the goroutine that called it. That may since have run elsewhere and written over
    /// its records, so they count only if the code bears them out. The thread's own stack is whole without them.
    pub(super) leaves_goroutine: bool,
}

/// Appends the callers of `callee`, given the `returns` in the records from its frame pointer on.
pub(super) fn follow<C: Code>(
    mut callee: Callee,
    returns: impl Iterator<Item = u64>,
    arch: &Conventions,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> End {
    // How many frames there were at the first doubtful step, and at the end of the thread's own stack.
    let (mut certain, mut own) = (None, callee.leaves_goroutine.then_some(frames.len()));
    for call in returns.map_while(|address| (address & arch.address_mask).checked_sub(1)).map(Address) {
        let Some((frame, rule)) = code.at(call) else { break };
        let (is_root, is_go, has_record) = (rule.is_root(), rule.is_go(), rule.0.has_record(arch));
        let leaves_goroutine = matches!(&rule.0, Step::Switch(switch) if switch.leaves_goroutine);
        if !callee.has_record || callee.leaves_goroutine {
            let path = is_go.then(|| code.call_path(call, callee.address));
            let Some(path) = path.filter(|path| path.is_some() || !callee.leaves_goroutine) else { break };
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
            return End::Root;
        }
        own = own.or(leaves_goroutine.then_some(frames.len()));
        callee = Callee { address: call, has_record, leaves_goroutine };
    }
    frames.truncate(own.or(certain).unwrap_or(frames.len()));
    match own {
        Some(_) => End::Root,
        None if certain.is_some() || !callee.has_record => End::Broken,
        None => End::Exhausted,
    }
}
