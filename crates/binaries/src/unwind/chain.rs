//! Going on along frame pointers where the copy of the stack ends.
//!
//! A frame record holds a return address into the caller of the function that made it. So the chain is right for as
//! long as each function makes one. It passes over the caller of a function that does not, and may be junk from there.
//! It is followed past such a function only into Go's code, which never uses the register for anything else, and the
//! frames count only if they lead to a root.

use stallscope_types::Address;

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
}

/// Appends the callers of `callee`, given the `returns` in the records from its frame pointer on.
pub(super) fn follow<C: Code>(
    mut callee: Callee,
    returns: impl Iterator<Item = u64>,
    arch: &Conventions,
    code: &mut C,
    frames: &mut Vec<C::Frame>,
) -> End {
    let mut certain = None;
    for call in returns.map_while(|address| (address & arch.address_mask).checked_sub(1)).map(Address) {
        let Some((frame, rule)) = code.at(call) else { break };
        let (is_root, is_go, has_record) = (rule.is_root(), rule.is_go(), rule.0.has_record(arch));
        if !callee.has_record {
            if !is_go {
                break;
            }
            certain.get_or_insert(frames.len());
            let between = match code.call_path(call, callee.address) {
                Some(CallPath::Direct) => None,
                Some(CallPath::Through(distance)) => {
                    code.at(Address(call.0.wrapping_add_signed(distance))).map(|(frame, _)| frame)
                }
                None => Some(code.missing()),
            };
            frames.extend(between);
        }
        frames.push(frame);
        if is_root {
            return End::Root;
        }
        callee = Callee { address: call, has_record };
    }
    frames.truncate(certain.unwrap_or(frames.len()));
    if certain.is_some() || !callee.has_record { End::Broken } else { End::Exhausted }
}
