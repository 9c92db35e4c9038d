//! Checking a return address against the call before it.

use stallscope_types::{Arch, ElfAddress};

use crate::elf::Elf;
use crate::go::GoTable;

const LONGEST_FUNCTION_SEARCHED: u64 = 4096;

/// How a call leads to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPath {
    /// It calls that function.
    Direct,
    /// It calls a Go function, which calls that function. The instruction that does so is this far from the first call.
    Through(i64),
}

/// How the call whose last byte is at `call` leads to the function that starts at `wanted`, if the code shows that.
pub(crate) fn call_path(
    elf: &Elf,
    go_table: Option<GoTable<'_>>,
    call: ElfAddress,
    wanted: u64,
) -> Option<CallPath> {
    let instruction = |last: ElfAddress| {
        let length = call_length(elf.arch());
        let start = last.0.checked_sub(length as u64 - 1)?;
        call_target(elf.arch(), start, elf.bytes_at(ElfAddress(start))?.get(..length)?)
    };
    let first = instruction(call)?;
    if first == wanted {
        return Some(CallPath::Direct);
    }
    let between = go_table?.find(ElfAddress(first)).filter(|found| found.bounds.start == first)?.bounds;
    let code = elf
        .bytes_at(ElfAddress(first))?
        .get(..(between.end - first).min(LONGEST_FUNCTION_SEARCHED) as usize)?;
    let mut places = code.windows(call_length(elf.arch())).zip(between);
    let (second, start) =
        places.find(|(bytes, start)| call_target(elf.arch(), *start, bytes) == Some(wanted))?;
    Some(CallPath::Through((start + second.len() as u64 - 1).wrapping_sub(call.0).cast_signed()))
}

fn call_length(arch: Arch) -> usize {
    if arch == Arch::X86_64 { 5 } else { 4 }
}

/// The target of the instruction at `start`, if that is a direct call.
fn call_target(arch: Arch, start: u64, bytes: &[u8]) -> Option<u64> {
    match (arch, bytes) {
        (Arch::X86_64, &[0xe8, a, b, c, d]) => {
            start.checked_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d])))
        }
        (Arch::Aarch64, &[a, b, c, d @ 0x94..=0x97]) if start.is_multiple_of(4) => {
            start.checked_add_signed((i32::from_le_bytes([a, b, c, d]) << 6 >> 4).into())
        }
        _ => None,
    }
}
