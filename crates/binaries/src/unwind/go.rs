//! Rules for Go's functions, from the table of its runtime.

use stallscope_types::{Arch, ElfAddress};

use super::Conventions;
use super::rule::{FrameRule, StackSwitch, Step};
use crate::elf::Elf;
use crate::go::{GoFunction, GoTable};

/// How a call leads to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPath {
    /// It calls that function.
    Direct,
    /// It calls another, which calls that function. The instruction that does so is this far from the first call.
    Through(i64),
}

/// The step at `address` in `function`.
pub(super) fn step(elf: &Elf, arch: &Conventions, function: &GoFunction<'_>, address: ElfAddress) -> Step {
    let name = function.name.strip_prefix(b"runtime.").unwrap_or_default();
    let Some(size) = function.frame_size(address) else { return Step::TryFramePointer };
    let rule = FrameRule { is_go: true, ..(arch.go_rule)(size) };
    match name {
        // The runtime reads a signal's frame by other means, and so marks its handler as the top.
        b"sigtramp" => Step::Frame(rule.into()),
        _ if function.is_top_frame() => Step::GoRoot,
        // A signal's handler makes a thread seem to have called these from wherever it was.
        b"asyncPreempt" | b"sigpanic0" if size > 0 || arch.link_register.is_none() => {
            Step::Frame((arch.go_injected_rule)(size).into())
        }
        // What follows the parent's return is the new thread's code.
        b"clone" => {
            let start = ElfAddress(function.bounds.start);
            let code = elf.bytes_at(start).and_then(|code| code.get(..(address.0 - start.0) as usize));
            let call = code.and_then(|code| memchr::memmem::find(code, arch.system_call));
            let is_child =
                call.is_some_and(|call| start.0 + (call + arch.clone_return_bytes) as u64 <= address.0);
            if is_child { Step::GoRoot } else { Step::Frame(rule.into()) }
        }
        _ if function.writes_stack_pointer() => Step::Switch(StackSwitch {
            has_frame_record: size > 0,
            leaves_goroutine: name == b"mcall",
            // It writes the goroutine's own last instruction where a return address would be.
            goroutine: (name == b"cgocallback").then(|| FrameRule { is_signal: true, ..rule }.into()),
        }),
        _ => Step::Frame(rule.into()),
    }
}

/// How the call whose last byte is at `call` leads to the Go function around `callee`, if the code shows that.
pub(crate) fn call_path(elf: &Elf, call: ElfAddress, callee: ElfAddress) -> Option<CallPath> {
    let table = GoTable::of(elf)?;
    let (first, wanted) = (direct_call(elf, call.0)?, table.find(callee)?.bounds.start);
    if first == wanted {
        return Some(CallPath::Direct);
    }
    let mut between = table.find(ElfAddress(first)).filter(|found| found.bounds.start == first)?.bounds;
    between.end = between.end.min(first.saturating_add(LONGEST_FUNCTION_SEARCHED));
    let second = between.find(|last| direct_call(elf, *last) == Some(wanted))?;
    Some(CallPath::Through(second.wrapping_sub(call.0).cast_signed()))
}

const LONGEST_FUNCTION_SEARCHED: u64 = 4096;

/// The target of the instruction whose last byte is at `last`, if that is a direct call.
fn direct_call(elf: &Elf, last: u64) -> Option<u64> {
    match elf.arch() {
        Arch::X86_64 => {
            let [0xe8, distance @ ..] =
                *elf.bytes_at(ElfAddress(last.checked_sub(4)?))?.first_chunk::<5>()?
            else {
                return None;
            };
            last.checked_add_signed(1 + i64::from(i32::from_le_bytes(distance)))
        }
        Arch::Aarch64 if last % 4 == 3 => {
            let word = i32::from_le_bytes(*elf.bytes_at(ElfAddress(last - 3))?.first_chunk()?);
            (last - 3).checked_add_signed((word << 6 >> 4).into()).filter(|_| word >> 26 & 0x3f == 0b10_0101)
        }
        _ => None,
    }
}
