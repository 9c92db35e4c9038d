//! A program file: its unwind tables, symbols, DWARF and instructions.

use std::rc::Rc;
use std::sync::Arc;

use stallscope_binaries::code::{Moment, Window};
use stallscope_binaries::find::RecordedFile;
use stallscope_binaries::kernel::ModuleFile;
use stallscope_binaries::unwind::{self, CallPath, Code, Registers, Rule, Snapshot, StackCopy, Trail};
use stallscope_binaries::{Binary, Lines, Variables, demangle};
use stallscope_types::{Address, Arch, ElfAddress, FileOffset};

use crate::Saved;

const FUNCTIONS: usize = 6;
const INSTRUCTIONS: usize = 16;
const STACK_BYTES: usize = 512;
const STACK_POINTER: u64 = 0x7000_0000;

/// The file, mapped over and over, so that any return address leads somewhere.
struct Mapped<'a> {
    binary: &'a Binary,
    size: u64,
    rule: Option<Rule>,
}

impl Code for Mapped<'_> {
    type Frame = ();

    fn at(&mut self, address: Address) -> Option<((), &Rule)> {
        Some(((), self.rule.insert(self.binary.rule(FileOffset(address.0 % self.size)))))
    }

    fn missing(&mut self) {}

    fn call_path(&mut self, call: Address, callee: Address) -> Option<CallPath> {
        self.binary.call_path(FileOffset(call.0 % self.size), FileOffset(callee.0 % self.size))
    }
}

/// A kernel module's file. Counts the offsets that get a name.
pub fn module(input: &[u8]) -> usize {
    let saved = Saved::new("module.ko", input);
    let file = ModuleFile::find(&saved.finder(), "module", "[module]".as_ref(), None);
    [0, 16, 256, u64::MAX].into_iter().filter_map(|offset| file.function(offset)).count()
}

/// An ELF file, or an archive with one on its second page, whose last bytes also serve as a stack. Counts the frames that are unwound.
pub fn unwind(input: &[u8]) -> usize {
    let saved = Saved::new("program", input);
    let file = RecordedFile {
        path: "program".as_ref(),
        build_id: None,
        inode: None,
        segments: &[],
        mapped_from: FileOffset(if input.starts_with(b"\x7fELF") { 0 } else { 4096 }),
    };
    let binary = Arc::new(saved.finder().recorded(file));
    let (lines, variables) = (Lines::open(binary.clone()), Variables::open(binary.clone()));
    let stack = &input[input.len().saturating_sub(STACK_BYTES)..];
    let (mut starts, mut trail, mut frames) = (Vec::new(), Trail::default(), Vec::new());
    binary.for_each_function(|function| {
        demangle(function.name);
        starts.push(function.start);
    });
    _ = (binary.interpreter(), binary.in_archive());
    for start in starts.into_iter().take(FUNCTIONS) {
        _ = (binary.name(Some(start)), binary.probes(start));
        let Ok(bounds) = binary.function_around(start) else { continue };
        if let Some((arch, code)) = binary.bytes(bounds.clone()) {
            stallscope_disasm::disassemble(arch, bounds.start, &code[..code.len().min(256)]);
        }
        let Ok(body) = binary.decode(bounds).map(Rc::new) else { continue };
        for address in body.instructions.iter().take(INSTRUCTIONS).map(|instruction| instruction.address) {
            let registers = registers(body.arch, binary.offset_of(address).unwrap_or_default());
            let chain = [1, 2].into_iter();
            let snapshot = Snapshot {
                arch: body.arch,
                registers,
                stack: StackCopy { bytes: stack, runs: &[], filled: true },
                chain,
            };
            let mut code = Mapped { binary: &binary, size: input.len() as u64, rule: None };
            _ = unwind::unwind(snapshot, &mut code, &mut trail, &mut frames);

            let (moment, mut accesses) = (Moment { registers, stack, bias: 0 }, Vec::new());
            Window::new(body.clone(), address, false).map(|window| window.replay(&moment, &mut accesses));
            lines.as_ref().map(|lines| lines.at(address));
            let Some(variables) = &variables else { continue };
            variables.behind(address, &|| true);
            for found in accesses {
                binary.variable(ElfAddress(found.address.0));
                variables.at(ElfAddress(found.address.0), Some(address), &|| true);
            }
        }
    }
    frames.len()
}

/// All but the instruction pointer point into the stack.
fn registers(arch: Arch, at: FileOffset) -> Registers {
    let (instruction_pointer, stack_pointer) = if arch == Arch::X86_64 { (8, 7) } else { (32, 31) };
    Registers::from_perf(arch, |number| {
        Some(match number {
            _ if number == instruction_pointer => at.0,
            _ if number == stack_pointer => STACK_POINTER,
            _ => STACK_POINTER + 8 * u64::from(number),
        })
    })
}
