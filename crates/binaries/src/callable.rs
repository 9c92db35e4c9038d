//! The functions of a file by their names, and the probes that would trace them.

use std::borrow::Cow;
use std::ops::Range;

use stallscope_types::{Arch, ElfAddress, FileOffset, Role};

use crate::Binary;
use crate::code::{self, Body, CodeError, Flow, FunctionLookup, Probe, Unprobeable};
use crate::elf::raw_symbols;
use crate::go::GoTable;

/// One name of a function.
#[derive(Clone, Copy, Debug)]
pub struct Callable<'a> {
    /// The linker's name.
    pub name: &'a str,
    /// Where it starts.
    pub start: ElfAddress,
    /// Whether it is an IFUNC resolver, which only chooses at load time among variants for different CPUs.
    pub is_resolver: bool,
}

/// What is known of a call at an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    /// It begins, and has its arguments.
    Entry,
    /// It returns, and has its result.
    Return,
    /// It jumps to a function such as `memset`, which will return its first argument.
    FirstArgument,
}

impl Binary {
    /// Passes every function to `visit`, once for each of its names and for each table that has it.
    pub fn for_each_function(&self, mut visit: impl FnMut(Callable<'_>)) {
        let Some(program) = &self.program.found else { return };
        let debug = (!program.has_symbol_table()).then(|| self.debug_file()).flatten();
        let packed = program.mini_debug_info();
        let mut pass_on = |name: &[u8], start, is_resolver| {
            visit(Callable { name: &String::from_utf8_lossy(name), start, is_resolver })
        };
        for elf in [Some(program), debug, packed.as_ref()].into_iter().flatten() {
            raw_symbols::for_each_function(elf, &mut pass_on);
        }
        for function in
            self.go_table().iter().filter(|_| !program.has_symbol_table()).flat_map(GoTable::functions)
        {
            pass_on(function.name, ElfAddress(function.bounds.start), false);
        }
    }

    pub(crate) fn for_each_exported_function(&self, visit: impl FnMut(&[u8])) {
        if let Some(program) = &self.program.found {
            raw_symbols::for_each_export(program, visit);
        }
    }

    /// Whether Go's runtime knows the function at `address`.
    pub fn is_go(&self, address: ElfAddress) -> bool {
        self.go_table().and_then(|table| table.find(address)).is_some()
    }

    /// The source file of the function at `address`, if that is a static one.
    pub fn unit(&self, address: ElfAddress) -> Option<String> {
        self.function(Some(address)).ok()?.unit.map(Cow::into_owned)
    }

    /// Whether the code at two addresses may belong to one function. Static functions of two source files cannot.
    pub fn may_be_parts(&self, one: ElfAddress, other: ElfAddress) -> bool {
        self.unit(one).zip(self.unit(other)).is_none_or(|(one, other)| one == other)
    }

    /// The probes that trace the function which starts at `start`.
    pub fn probes(&self, start: ElfAddress) -> Result<Vec<Probe>, Unprobeable> {
        let elf = self.program.found.as_ref().ok_or(CodeError::NoCode)?;
        let name = self.name(Some(start)).unwrap_or_default();
        let go = self.go_table().and_then(|table| table.find(start));
        if go.as_ref().is_some_and(|function| function.is_assembly() || name.ends_with(".abi0")) {
            return Err(Unprobeable::GoAssembly);
        }
        let bounds = self.function_around(start)?;
        if bounds.start != start || elf.is_in_plt(start) || whole_of(&name).is_some() {
            return Err(Unprobeable::Fragment);
        }
        // A cold part that only a switch leads to can be found by nothing but its name.
        let parts = self.symbols().functions().filter(|(_, part)| {
            part.starts_with(name.as_bytes()) && str::from_utf8(part).ok().and_then(whole_of) == Some(&name)
        });
        let parts = parts
            .filter(|(part, _)| self.may_be_parts(start, ElfAddress(part.start)))
            .map(|(bounds, _)| self.decode(ElfAddress(bounds.start)..ElfAddress(bounds.end)))
            .collect::<Result<_, _>>()?;
        let body = self.decode(bounds)?;
        if go.is_some() && !self.go_table().is_some_and(|table| agrees_with_go_table(&table, &body)) {
            return Err(Unprobeable::Unconfirmed);
        }
        code::plan(body, parts, go.is_some(), self)
    }

    /// The probes at which a call of the function at `start` has its arguments, and at which its result is known. Tail
    /// calls are followed as far as they stay in the file.
    pub fn call_ends(&self, start: ElfAddress) -> Result<Vec<(Probe, CallEnd)>, Unprobeable> {
        let (mut functions, mut found, mut next) = (vec![start], Vec::new(), 0);
        while let Some(&function) = functions.get(next) {
            for probe in self.probes(function)? {
                let body = self.decode(self.function_around(probe.address)?)?;
                let flow = body.index_of(probe.address).map(|index| body.instructions[index].flow);
                let target = flow.and_then(Flow::target);
                match (probe.role, target.and_then(|target| self.stub_name(target))) {
                    (Role::Entry, _) if function == start => found.push((probe, CallEnd::Entry)),
                    (Role::Exit, _) if flow == Some(Flow::Return) => found.push((probe, CallEnd::Return)),
                    (Role::Exit, Some(name)) if ["memset", "memcpy", "memmove"].contains(&name.as_str()) => {
                        found.push((probe, CallEnd::FirstArgument))
                    }
                    (Role::Exit | Role::MaybeExit, name) => {
                        let callee = name.map_or(target, |name| self.exported(&[&name])[0]);
                        functions.extend(callee.filter(|callee| !functions.contains(callee)));
                    }
                    _ => {}
                }
            }
            next += 1;
        }
        Ok(found)
    }

    /// The function that the stub at `address` leads to, if that is a stub.
    fn stub_name(&self, address: ElfAddress) -> Option<String> {
        let name = self.program.found.as_ref()?.is_in_plt(address).then(|| self.name(Some(address)))?;
        Some(name.unwrap_or_default().trim_end_matches("@plt").to_owned())
    }

    /// The file offset of the code at `address`.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        self.segments().iter().find_map(|segment| segment.offset_of(address))
    }

    /// The bytes of its code at `bounds`.
    pub fn code(&self, bounds: Range<ElfAddress>) -> Option<&[u8]> {
        self.program
            .found
            .as_ref()?
            .bytes_at(bounds.start)?
            .get(..usize::try_from(bounds.end.0.checked_sub(bounds.start.0)?).ok()?)
    }

    /// The program that loads it, if it is linked dynamically.
    pub fn interpreter(&self) -> Option<&[u8]> {
        let elf = self.program.found.as_ref()?;
        elf.bytes_of(elf.section(".interp")?.segment)?.strip_suffix(b"\0")
    }
}

/// Whether the code of a Go function confirms the table, which may be the only source of its bounds: it returns only
/// where the table has no frame on the stack.
fn agrees_with_go_table(table: &GoTable<'_>, body: &Body) -> bool {
    let mut returns = body.instructions.iter().filter(|instruction| instruction.flow == Flow::Return);
    returns
        .all(|at| table.find(at.address).is_some_and(|function| function.frame_size(at.address) <= Some(0)))
}

/// The name of the function that `name` is a cold part of.
pub fn whole_of(name: &str) -> Option<&str> {
    let (whole, number) = name.rsplit_once(".cold")?;
    number.trim_start_matches('.').bytes().all(|byte| byte.is_ascii_digit()).then_some(whole)
}

impl FunctionLookup for Binary {
    fn body_around(&self, address: ElfAddress) -> Option<Result<Body, CodeError>> {
        let is_stub = self.program.found.as_ref()?.is_in_plt(address);
        self.function_around(address).ok().filter(|_| !is_stub).map(|bounds| self.decode(bounds))
    }

    fn has_stack_frame(&self, address: ElfAddress) -> bool {
        let on_entry = match self.program.found.as_ref().map(|elf| elf.arch()) {
            Some(Arch::X86_64) => (7, 8),
            _ => (31, 0),
        };
        self.offset_of(address)
            .and_then(|offset| self.rule(offset).frame_address())
            .is_some_and(|frame| frame != on_entry)
    }
}
