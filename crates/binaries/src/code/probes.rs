//! Where to put probes, so that every call of a function is seen to begin and to end.
//!
//! A return address is never touched. Instead each way out gets a probe of its own. At the entry
//! and at every way out the stack pointer is the same, and that is what pairs them.
//!
//! A probe overwrites the first bytes of an instruction, so one in the wrong place corrupts the
//! program. Whatever casts doubt on the decoding therefore rules out the whole function.

use std::ops::Range;

use stallscope_types::{ElfAddress, Role};

use super::instruction::{Flow, Instruction, Sum, Value};
use super::{Body, CodeError};

/// A function that jumps into more pieces of code than this is not a compiler's work.
const MOST_PARTS: usize = 8;
/// Go checks for room on the stack within so many instructions.
const LONGEST_STACK_CHECK: usize = 8;

/// An instruction to probe, and what reaching it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    /// Where it starts.
    pub address: ElfAddress,
    /// What it means.
    pub role: Role,
    /// Whether the kernel can put a probe there. A breakpoint can always go there.
    pub is_probeable: bool,
}

impl Probe {
    fn at(instruction: &Instruction, role: Role) -> Self {
        Self { address: instruction.address, role, is_probeable: instruction.is_probeable }
    }
}

/// Why a function cannot be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprobeable {
    /// It cannot be decoded.
    #[error(transparent)]
    Code(#[from] CodeError),
    /// The decoding has lost step with the real instructions.
    #[error("it jumps into the middle of an instruction, at {:#x}", .0.0)]
    Overlapping(ElfAddress),
    /// What looks like a way out may be a constant.
    #[error("it holds data among its instructions, and its ways out cannot be told from that")]
    HoldsData,
    /// An entry or a way out cannot take a probe.
    #[error("the kernel cannot probe its instruction at {:#x}", .0.0)]
    Instruction(ElfAddress),
    /// It has too many parts.
    #[error("it jumps into the middle of too many other functions")]
    Scattered,
    /// It is jumped to, and never called.
    #[error("it is a stub or a part of another function, and is not called like one")]
    Fragment,
    /// There the register for the goroutine may hold anything.
    #[error("it is assembly in a Go program, where the goroutine is not known")]
    GoAssembly,
    /// Its bounds may be wrong.
    #[error("its code does not agree with Go's table of functions")]
    Unconfirmed,
}

/// What a file says about the code around a function.
pub(crate) trait Surroundings {
    /// The function that holds `address`, unless that is a stub or unknown.
    fn body_around(&self, address: ElfAddress) -> Option<Result<Body, CodeError>>;
    /// Whether the unwind tables say that the stack has grown at `address`, since the call.
    fn is_framed(&self, address: ElfAddress) -> bool;
}

/// The probes for `main`, in order. `parts` are those that are known to belong to it by their names.
pub(crate) fn plan(
    main: Body,
    parts: Vec<Body>,
    is_go: bool,
    file: &impl Surroundings,
) -> Result<Vec<Probe>, Unprobeable> {
    let start = main.bounds.start;
    if file.is_framed(start) {
        return Err(Unprobeable::Fragment);
    }
    let (first, retries) = if is_go { go_stack_check(&main) } else { (0, Vec::new()) };
    let entry = entry_point(&main, first)?;
    let function = Function::gather(main, parts, file)?;
    let reached = function.reached()?;
    let has_data = function.refers_to_itself();
    let has_switch =
        function.instructions().any(|at| at.flow == Flow::Indirect && reached.contains(&at.address));

    let mut probes = vec![entry];
    for body in &function.bodies {
        for (index, instruction) in body.instructions.iter().enumerate() {
            let role = match instruction.flow {
                Flow::Return => Role::Exit,
                Flow::Jump(to) | Flow::Branch(to)
                    if (start..=entry.address).contains(&to) && !retries.contains(&instruction.address) =>
                {
                    Role::MaybeLoop
                }
                Flow::Jump(to) if !function.holds(to) => Role::Exit,
                Flow::Branch(to) if !function.holds(to) => Role::MaybeExit,
                Flow::Indirect if !file.is_framed(instruction.address) && !is_switch(body, index) => {
                    Role::MaybeExit
                }
                _ => continue,
            };
            if has_data && !reached.contains(&instruction.address) {
                if has_switch {
                    return Err(Unprobeable::HoldsData);
                }
                continue;
            }
            if !instruction.is_probeable && instruction.flow != Flow::Return {
                return Err(Unprobeable::Instruction(instruction.address));
            }
            probes.push(Probe::at(instruction, role));
            let next = body
                .instructions
                .get(index + 1)
                .filter(|next| instruction.flow.falls_through() && next.is_probeable);
            probes.extend(next.map(|next| Probe::at(next, Role::Stay)));
        }
    }
    probes.sort_unstable();
    Ok(probes)
}

/// The first instruction from `first` on that can take a probe, and that every call reaches with the stack as it was.
/// If a call comes first, it is that.
fn entry_point(body: &Body, first: usize) -> Result<Probe, Unprobeable> {
    for (index, instruction) in body.instructions.iter().enumerate().skip(first) {
        let can_pass = instruction.flow == Flow::Next
            && !instruction.repeats
            && instruction.assignment(body.stack_pointer()).is_none();
        // After `endbr64` or a comparison usually comes a push or a branch, which is much cheaper to probe.
        let is_marker = can_pass
            && instruction.operands.is_empty()
            && instruction.assignments.is_empty()
            && index == 0
            && body.ways_to(1).count() == 1;
        match instruction.is_probeable {
            true if !is_marker || !body.instructions.get(1).is_some_and(|next| next.is_probeable) => {
                return Ok(Probe::at(instruction, Role::Entry));
            }
            false if instruction.flow == Flow::Call => return Ok(Probe::at(instruction, Role::Entry)),
            false if !can_pass => break,
            _ => {}
        }
    }
    Err(Unprobeable::Instruction(body.bounds.start))
}

/// A Go function whose stack is too small has it moved, and starts again. Gives the index of the
/// first instruction after that check, and the jumps by which it starts again.
fn go_stack_check(body: &Body) -> (usize, Vec<ElfAddress>) {
    let retry = |branch: &Instruction| {
        let slow_path = &body.instructions[body.index_of(branch.flow.target()?)?..];
        let length = slow_path.iter().position(|step| !matches!(step.flow, Flow::Next | Flow::Call))?;
        let grows = slow_path[..length].iter().any(|step| step.flow == Flow::Call);
        (grows && slow_path[length].flow == Flow::Jump(body.bounds.start))
            .then_some(slow_path[length].address)
    };
    let checks = body.instructions.iter().take(LONGEST_STACK_CHECK).enumerate();
    let (after, retries): (Vec<usize>, _) =
        checks.filter_map(|(index, branch)| Some((index + 1, retry(branch)?))).unzip();
    (after.last().copied().unwrap_or(0), retries)
}

/// Whether the indirect jump at `index` adds an entry of a table of distances to a base. No function
/// pointer is made that way.
fn is_switch(body: &Body, index: usize) -> bool {
    let values = |count: usize| {
        let before = body.instructions[index.saturating_sub(count)..index]
            .iter()
            .rev()
            .take_while(|step| step.flow == Flow::Next);
        before.flat_map(|step| &step.assignments).map(|assignment| assignment.value)
    };
    let adds = values(1).any(|value| matches!(value, Value::Sum(sum) if sum.terms().count() == 2));
    let loads_distance = values(4).any(
        |value| matches!(value, Value::Load { bytes: ..8, address, .. } if address.terms().count() == 2),
    );
    // With control-flow protection, x86-64 marks these jumps with a prefix that cannot be probed.
    let is_marked = body.arch == stallscope_types::Arch::X86_64 && !body.instructions[index].is_probeable;
    (adds && loads_distance && body.instructions[index].operands.is_empty()) || is_marked
}

/// The code of a function: its main body first, and then the parts that were split off.
struct Function {
    bodies: Vec<Body>,
}

impl Function {
    /// Follows each jump that leaves the code known so far, unless it is a tail call.
    fn gather(main: Body, parts: Vec<Body>, file: &impl Surroundings) -> Result<Self, Unprobeable> {
        let inside: Range<ElfAddress> = ElfAddress(main.bounds.start.0 + 1)..main.bounds.end;
        let mut function = Self { bodies: std::iter::once(main).chain(parts).collect() };
        let mut next = 0;
        while let Some(body) = function.bodies.get(next) {
            let jumps: Vec<_> = body
                .instructions
                .iter()
                .filter_map(|jump| Some((jump.address, jump.flow.target()?)))
                .collect();
            for (from, to) in jumps {
                let Some(other) = (!function.holds(to)).then(|| file.body_around(to)).flatten() else {
                    continue;
                };
                let comes_back = |other: &Body| {
                    other
                        .instructions
                        .iter()
                        .any(|jump| jump.flow.target().is_some_and(|to| inside.contains(&to)))
                };
                if file.is_framed(from)
                    || other.as_ref().is_ok_and(|other| other.bounds.start != to || comes_back(other))
                {
                    function.bodies.push(other?);
                }
                if function.bodies.len() > MOST_PARTS {
                    return Err(Unprobeable::Scattered);
                }
            }
            next += 1;
        }
        Ok(function)
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.bodies.iter().flat_map(|body| &body.instructions)
    }

    fn holds(&self, address: ElfAddress) -> bool {
        self.bodies.iter().any(|body| body.bounds.contains(&address))
    }

    /// The instructions that direct jumps lead to from the entry. Those are certainly instructions.
    fn reached(&self) -> Result<rustc_hash::FxHashSet<ElfAddress>, Unprobeable> {
        let mut reached = rustc_hash::FxHashSet::default();
        let mut pending = vec![self.bodies[0].bounds.start];
        while let Some(address) = pending.pop() {
            let Some(body) = self.bodies.iter().find(|body| body.bounds.contains(&address)) else { continue };
            let index = body.index_of(address).ok_or(Unprobeable::Overlapping(address))?;
            if reached.insert(address) {
                let flow = body.instructions[index].flow;
                pending.extend(flow.target());
                pending.extend(
                    body.instructions
                        .get(index + 1)
                        .filter(|_| flow.falls_through())
                        .map(|next| next.address),
                );
            }
        }
        Ok(reached)
    }

    /// Whether it reads from within itself, or works out an address there.
    fn refers_to_itself(&self) -> bool {
        let start = self.bodies[0].bounds.start;
        let is_inside = |sum: Sum| {
            let address = ElfAddress(sum.constant);
            // Arm's `adrp` gives a page, which may happen to begin in the function.
            address != start
                && !(sum.is_relative && address.0.is_multiple_of(4096))
                && self.holds(address)
                && (sum.is_relative || address.0 >= 1 << 16)
        };
        self.bodies.iter().any(|body| {
            body.instructions.iter().enumerate().any(|(index, instruction)| {
                // Arm's switches count their distances from a label in the function.
                let is_label =
                    body.instructions.get(index + 2).is_some_and(|jump| jump.flow == Flow::Indirect)
                        && is_switch(body, index + 2);
                let computed =
                    instruction.assignments.iter().filter(|_| !is_label).filter_map(|assignment| {
                        match assignment.value {
                            Value::Sum(sum) if sum.is_relative => Some(sum),
                            _ => None,
                        }
                    });
                instruction
                    .operands
                    .iter()
                    .filter_map(|operand| operand.address)
                    .chain(computed)
                    .any(is_inside)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Arch;
    use stallscope_types::Role::{Entry, Exit, MaybeExit, MaybeLoop, Stay};

    use super::*;

    const START: u64 = 0x1100;
    const COLD: u64 = 0x1000;

    fn body(arch: Arch, start: u64, code: &str) -> Body {
        let bytes: Vec<u8> = match arch {
            Arch::Aarch64 => code
                .split(' ')
                .flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_le_bytes())
                .collect(),
            _ => hex::decode(code.replace(' ', "")).unwrap(),
        };
        Body::decode(arch, ElfAddress(start)..ElfAddress(start + bytes.len() as u64), &bytes).unwrap()
    }

    /// A file with one other function, and no unwind tables.
    struct Beside(Body);

    impl Surroundings for Beside {
        fn body_around(&self, address: ElfAddress) -> Option<Result<Body, CodeError>> {
            self.0.bounds.contains(&address).then(|| Ok(self.0.clone()))
        }

        fn is_framed(&self, _: ElfAddress) -> bool {
            false
        }
    }

    fn planned(arch: Arch, code: &str, other: &str, is_go: bool) -> Result<Vec<(i64, Role)>, Unprobeable> {
        let probes =
            plan(body(arch, START, code), Vec::new(), is_go, &Beside(body(Arch::X86_64, COLD, other)))?;
        let placed = |probe: &Probe| match probe.is_probeable {
            true => Ok((probe.address.0 as i64 - START as i64, probe.role)),
            false => Err(Unprobeable::Instruction(probe.address)),
        };
        probes.iter().map(placed).collect()
    }

    #[test]
    fn a_breakpoint_can_go_on_a_call_or_an_authenticated_return() {
        for (arch, code) in [(Arch::X86_64, "e800010000 c3"), (Arch::Aarch64, "8b010000 d65f0bff")] {
            let probes =
                plan(body(arch, START, code), Vec::new(), false, &Beside(body(Arch::X86_64, COLD, "c3")));
            let roles: Vec<_> =
                probes.unwrap().iter().map(|probe| (probe.role, probe.is_probeable)).collect();
            assert_eq!(roles, [(Entry, arch == Arch::Aarch64), (Exit, arch == Arch::X86_64)]);
        }
    }

    fn on_x86(code: &str) -> Result<Vec<(i64, Role)>, Unprobeable> {
        planned(Arch::X86_64, code, "c3", false)
    }

    fn on_arm(code: &str) -> Result<Vec<(i64, Role)>, Unprobeable> {
        planned(Arch::Aarch64, code, "c3", false)
    }

    #[test]
    fn each_way_out_gets_a_probe() {
        // endbr64; push rbx; pop rbx; ret
        assert_eq!(on_x86("f30f1efa 53 5b c3"), Ok(vec![(4, Entry), (6, Exit)]));
        // jmp other
        assert_eq!(on_x86("e9fbfeffff"), Ok(vec![(0, Entry), (0, Exit)]));
        // inc edi; jne other; jmp rsi
        assert_eq!(
            on_x86("ffc7 0f85f8feffff ffe6"),
            Ok(vec![(0, Entry), (2, MaybeExit), (8, Stay), (8, MaybeExit)])
        );
        // dec edi; jne start; ret
        assert_eq!(on_x86("ffcf 75fc c3"), Ok(vec![(0, Entry), (2, MaybeLoop), (4, Stay), (4, Exit)]));
        // movsxd rax, [rsi + rdi * 4]; add rax, rsi; jmp rax; ret
        assert_eq!(on_x86("486304be 4801f0 ffe0 c3"), Ok(vec![(0, Entry), (9, Exit)]));
        // lock inc dword [rdi]; ret
        assert_eq!(on_x86("f0ff07 c3"), Ok(vec![(3, Entry), (3, Exit)]));
        // paciasp; stp x29, x30, [sp, #-16]!; ldp x29, x30, [sp], #16; autiasp; ret
        assert_eq!(on_arm("d503233f a9bf7bfd a8c17bfd d50323bf d65f03c0"), Ok(vec![(4, Entry), (16, Exit)]));
    }

    #[test]
    fn a_part_that_jumps_back_is_the_functions_own() {
        // inc edi; jne cold; ret. The cold part: je back to the ret; ret.
        let probes = planned(Arch::X86_64, "ffc7 0f85f8feffff c3", "0f8402010000 c3", false);
        assert_eq!(probes, Ok(vec![(6 - 0x100, Exit), (0, Entry), (8, Exit)]));
    }

    #[test]
    fn go_is_entered_after_its_stack_check() {
        // cmp rsp, [r14 + 16]; jbe grow; push rbp; pop rbp; ret; grow: call morestack; jmp start
        let probes = planned(Arch::X86_64, "493b6610 7603 55 5d c3 e800100000 ebf0", "c3", true);
        assert_eq!(probes, Ok(vec![(6, Entry), (8, Exit)]));
    }

    #[test]
    fn nothing_doubtful_is_probed() {
        // mov eax, [rip + 1]; ret; and a constant that looks like four returns
        assert_eq!(on_x86("8b0501000000 c3 c3c3c3c3"), Ok(vec![(0, Entry), (6, Exit)]));
        // The same, leaving by jmp rax.
        assert_eq!(on_x86("8b0502000000 ffe0 c3c3c3c3"), Err(Unprobeable::HoldsData));
        // je past the lock prefix; lock inc dword [rdi]; ret
        assert_eq!(on_x86("7401 f0ff07 c3"), Err(Unprobeable::Overlapping(ElfAddress(START + 3))));
        // nop of five bytes; ret
        assert_eq!(on_x86("0f1f440000 c3"), Ok(vec![(5, Entry), (5, Exit)]));
        // xchg r8, rax; ret
        assert_eq!(on_x86("4990 c3"), Ok(vec![(2, Entry), (2, Exit)]));
        // ldr x0, literal; ret
        assert_eq!(on_arm("58000040 d65f03c0"), Ok(vec![(4, Entry), (4, Exit)]));
        // bc.eq other; ret
        assert_eq!(
            on_arm("8b010000 54fff7f0 d65f03c0"),
            Err(Unprobeable::Instruction(ElfAddress(START + 4)))
        );
        // retaa
        assert_eq!(on_arm("8b010000 d65f0bff"), Err(Unprobeable::Instruction(ElfAddress(START + 4))));
        // ldxr w1, [x0]; add w1, w1, #1; stxr w2, w1, [x0]; cbnz w2, start; ret
        let probes = on_arm("885f7c01 11000421 88027c01 35ffffa2 d65f03c0");
        assert_eq!(probes, Ok(vec![(12, Entry), (12, MaybeLoop), (16, Stay), (16, Exit)]));
    }
}
