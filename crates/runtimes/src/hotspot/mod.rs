//! OpenJDK's HotSpot, from JDK 8 to 25.
//!
//! Java's frames are on the native stack, so a sample has them all. What they mean is read afterwards, from the
//! process's memory, through the tables of offsets that the JVM exports for debuggers. `freshness` says when such a
//! later read can be trusted. The JVM is sent nothing, and does not know that it is read.

mod blob;
mod caller;
mod code_cache;
mod compiled;
mod freshness;
mod interpreted;
mod method;
mod shape;
mod site;
mod stream;
mod vm;
mod vm_structs;

use std::rc::Rc;
use std::sync::Arc;

use stallscope_binaries::unwind::{CurrentFrame, ManagedStep};
use stallscope_types::{Address, ElfAddress, Language};

use crate::{Frame, GeneratedCode, Memory, Moment, Program, Runtime};
use blob::Kind;
use vm::Vm;
use vm_structs::{EXPORTS, VmStructs};

/// Up to JDK 19 a sweeper frees compiled code. This counts its passes.
const SWEEPER_PASSES: &str = "_ZN14NMethodSweeper11_traversalsE";
/// The others have not been tried.
const VERSIONS: [u32; 9] = [8, 11, 17, 20, 21, 22, 23, 24, 25];

/// What is known from `libjvm.so`.
struct Library {
    exports: Vec<ElfAddress>,
    sweeper_passes: Option<ElfAddress>,
}

enum State {
    /// Its tables could not be read so many times.
    Loading(u32),
    /// It has yet to generate its interpreter.
    Starting(Rc<VmStructs>),
    Running(Box<Vm>),
    Unsupported,
}

struct HotSpot {
    library: Rc<Library>,
    bias: u64,
    state: State,
    warning: Option<String>,
}

pub(crate) fn recognise(name: &str, is_program: bool, file: &Arc<dyn Program>) -> Option<Box<dyn Runtime>> {
    (name.starts_with("libjvm") || is_program && name == "java").then_some(())?;
    let exports = file.exported(&EXPORTS).into_iter().collect::<Option<_>>()?;
    let library = Rc::new(Library { exports, sweeper_passes: file.private_symbol(SWEEPER_PASSES) });
    Some(Box::new(HotSpot { library, bias: 0, state: State::Loading(0), warning: None }))
}

impl HotSpot {
    fn vm(&mut self, memory: &dyn Memory) -> Option<&mut Vm> {
        let loaded = |address: &ElfAddress| address.0.wrapping_add(self.bias);
        if let State::Loading(tries) = self.state {
            let exports = || Vec::from_iter(self.library.exports.iter().map(loaded));
            let structs =
                (tries == 0 || tries.is_power_of_two()).then(|| VmStructs::read(memory, &exports()));
            self.state = structs
                .flatten()
                .map(Rc::new)
                .map_or(State::Loading(tries.saturating_add(1)), State::Starting);
        }
        if let State::Starting(structs) = &self.state {
            let structs = Rc::clone(structs);
            let version = structs.running_version(memory)?;
            let sweeper = self.library.sweeper_passes.as_ref().map(loaded);
            let vm =
                VERSIONS.contains(&version).then(|| Vm::new(memory, structs, version, sweeper)).flatten();
            self.warning = vm.is_none().then(|| {
                format!(
                    "The frames of this JVM, of JDK {version}, cannot be read, so its Java code has no names unless it \
                     writes a perf map. HotSpot of JDK 8, 11, 17 and 20 to 25 is supported."
                )
            });
            self.state = vm.map_or(State::Unsupported, |vm| State::Running(Box::new(vm)));
        }
        if let State::Running(vm) = &mut self.state { Some(vm) } else { None }
    }

    /// The same, if `address` is in its generated code.
    fn vm_at(&mut self, moment: Moment<'_>, address: Address) -> Option<&mut Vm> {
        (matches!(self.state, State::Running(_)) || !(moment.has_native_code)(address)).then_some(())?;
        self.vm(moment.memory).filter(|vm| vm.has_code_at(address))
    }
}

impl Runtime for HotSpot {
    fn kind(&self) -> stallscope_types::Runtime {
        stallscope_types::Runtime::HotSpot
    }

    fn language(&self) -> Language {
        Language::Java
    }

    fn loaded_at(&self, bias: u64) -> Box<dyn Runtime> {
        Box::new(Self { library: Rc::clone(&self.library), bias, state: State::Loading(0), warning: None })
    }

    fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    fn begin(&mut self, memory: &dyn Memory) {
        self.vm(memory);
    }

    fn reads_late(&self) -> bool {
        !matches!(self.state, State::Unsupported)
    }

    fn step(&mut self, moment: Moment<'_>, frame: &CurrentFrame<'_>, out: &mut Vec<Frame>) -> ManagedStep {
        let Some(vm) = self.vm_at(moment, frame.address()) else { return ManagedStep::Native };
        let caller = match vm.blob(moment, frame.address()) {
            Some((blob, _)) if blob.kind == Kind::Interpreter => {
                interpreted::step(vm, moment, frame, &blob, out)
            }
            Some((blob, is_sure)) => compiled::step(vm, moment, frame, (&blob, is_sure), out),
            None => {
                out.push(vm.gap(moment));
                None
            }
        };
        caller.map_or(ManagedStep::Lost, ManagedStep::Left)
    }

    fn frames_at(&mut self, moment: Moment<'_>, address: Address, out: &mut Vec<Frame>) {
        let Some(vm) = self.vm_at(moment, address) else { return };
        if let Some((blob, is_sure)) =
            vm.blob(moment, address).filter(|(blob, _)| blob.kind != Kind::Interpreter)
        {
            let site = vm.site(moment, &blob, address, true);
            vm.name(moment, &blob, site.as_deref().filter(|_| is_sure), out);
        }
    }

    fn code_around(&mut self, moment: Moment<'_>, address: Address) -> Option<GeneratedCode> {
        let (blob, is_sure) = self.vm_at(moment, address)?.blob(moment, address)?;
        let Kind::Method(method) = &blob.kind else { return None };
        let bounds = Address(blob.code.start)..Address(method.stubs);
        (is_sure && bounds.contains(&address))
            .then_some(GeneratedCode { bounds, serial: method.compile_id.into() })
    }
}
