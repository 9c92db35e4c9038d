//! Rules for code that a process generated.

use gimli::{BaseAddresses, CieOrFde, EhFrame, RunTimeEndian, UnwindSection};
use stallscope_types::{Arch, ElfAddress};

use super::cfi::{read_row, vendor};
use super::rule::{FrameAddress, FrameRule, Recovery, Rule, Step};

/// The rule `inside` bytes into a function, from the `eh_frame` that a jitdump gives for it.
///
/// The table's addresses suit the file that `perf inject` would make, and runtimes disagree on the layout of that.
/// So its first entry is taken to start where the function does.
pub fn generated_rule(arch: Arch, eh_frame: &[u8], inside: u64) -> Option<Rule> {
    const ANYWHERE: u64 = 1 << 40;
    let mut section = EhFrame::new(eh_frame, RunTimeEndian::Little);
    section.set_address_size(8);
    section.set_vendor(vendor(arch));
    let bases = BaseAddresses::default().set_eh_frame(ANYWHERE);
    let mut all = section.entries(&bases);
    let mut entries = std::iter::from_fn(|| all.next().ok()?)
        .filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        })
        .peekable();
    let address = entries.peek()?.initial_address().checked_add(inside)?;
    let entry = entries.find(|entry| entry.contains(address))?;
    Some(Rule(Step::Frame(read_row(&section, &bases, &entry, ElfAddress(address))?.into())))
}

/// One form of the code through which CPython's `-X perf` and `-X perf_jit` call each function.
///
/// It is known by its bytes, because a perf map has no rules and CPython buffers its jitdump until it exits.
pub struct Trampoline {
    arch: Arch,
    code: &'static [u8],
    /// The instructions at which its 16 bytes of frame are on the stack.
    framed: std::ops::Range<usize>,
    saved: &'static [(u8, i64)],
}

const TRAMPOLINES: [Trampoline; 3] = [
    // sub $8,%rsp; call *%rcx; add $8,%rsp; ret
    Trampoline {
        arch: Arch::X86_64,
        code: b"\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3",
        framed: 4..10,
        saved: &[(16, -8)],
    },
    // push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret
    Trampoline {
        arch: Arch::X86_64,
        code: b"\x55\x48\x89\xe5\xff\xd1\x5d\xc3",
        framed: 1..7,
        saved: &[(6, -16), (16, -8)],
    },
    // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x3; ldp x29, x30, [sp], #16
    Trampoline {
        arch: Arch::Aarch64,
        code: b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x60\x00\x3f\xd6\xfd\x7b\xc1\xa8",
        framed: 4..16,
        saved: &[(29, -16), (30, -8)],
    },
];

impl Trampoline {
    /// None is longer, with the instructions that mark it as a target of branches.
    pub const LONGEST: usize = 24;

    /// The rule at byte `at` of a trampoline that is known only by the `size` in its perf map, as in a process whose
    /// memory cannot be read.
    pub fn rule_by_size(arch: Arch, size: u64, at: usize) -> Option<Rule> {
        let return_bytes = if arch == Arch::Aarch64 { 4 } else { 0 };
        TRAMPOLINES.iter().filter(|form| form.arch == arch).find_map(|form| {
            let landing_pad = size
                .checked_sub(form.code.len() as u64 + return_bytes)
                .filter(|rest| matches!(rest, 0 | 4))?;
            Self::rule(arch, &[&[0; 4][..landing_pad as usize], form.code].concat(), at)
        })
    }

    /// The rule at byte `at` of `code`, if that is in a trampoline.
    pub fn rule(arch: Arch, code: &[u8], at: usize) -> Option<Rule> {
        let conventions = super::Conventions::of(arch)?;
        TRAMPOLINES.iter().filter(|form| form.arch == arch).find_map(|form| {
            // A landing pad may come before it, and the return after it.
            let is_near =
                |start: &usize| (start.saturating_sub(4)..start + form.code.len() + 1).contains(&at);
            let start = memchr::memmem::find_iter(code, form.code).find(is_near)?;
            let entry = (conventions.entry_rule)();
            let rule = match at.checked_sub(start).is_some_and(|inside| form.framed.contains(&inside)) {
                true => FrameRule {
                    frame: FrameAddress::Register(conventions.stack_pointer, 16),
                    saved: form
                        .saved
                        .iter()
                        .map(|(register, slot)| (*register, Recovery::At(*slot)))
                        .collect(),
                    ..entry
                },
                false => entry,
            };
            Some(Rule(Step::Frame(rule.into())))
        })
    }
}
