//! Rules for Go's functions, from the table of its runtime.

use stallscope_types::ElfAddress;

use super::Conventions;
use super::rule::{FrameRule, StackSwitch, Step};
use crate::elf::Elf;
use crate::go::GoFunction;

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
