//! The decoded instructions around samples, and the accesses that replaying them gives.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use stallscope_binaries::code::{Body, Found, Moment, Window};
use stallscope_binaries::unwind::Registers;
use stallscope_perf::Sample;
use stallscope_recording::ModuleId;
use stallscope_stacks::{GeneratedCode, Machine, Stacks};
use stallscope_types::{Address, Arch, ElfAddress, FileOffset, Pid, UnresolvedReason};

use super::earlier::HotCode;

/// Code that the earlier recording did not show as hot counts as hot after so many samples.
const SAMPLES_TO_BE_HOT: u32 = 8;
/// Past this many decoded instructions the cache starts afresh.
const MAX_INSTRUCTIONS: usize = 500_000;
const LARGEST_GENERATED: u64 = 1 << 20;

struct Site {
    window: Option<Rc<Window>>,
    samples: u32,
}

/// A cache for one segment.
#[derive(Default)]
pub(super) struct Instructions {
    pub(super) hot_code: HotCode,
    bodies: FxHashMap<(ModuleId, ElfAddress), Option<Rc<Body>>>,
    decoded: usize,
    /// By module and offset, and by whether a watchpoint trapped there.
    sites: FxHashMap<(ModuleId, FileOffset, bool), Site>,
    /// The same for the functions that runtimes have compiled.
    generated_bodies: FxHashMap<(Pid, GeneratedCode), Option<Rc<Body>>>,
    generated_sites: FxHashMap<(Pid, u64, Address, bool), Site>,
}

/// The code at a sample.
pub(super) struct Code {
    pub(super) window: Rc<Window>,
    /// What the loader added to the addresses of its file.
    pub(super) bias: u64,
    pub(super) is_hot: bool,
}

impl Instructions {
    pub(super) fn clear(&mut self) {
        *self = Self { hot_code: std::mem::take(&mut self.hot_code), ..Self::default() };
    }

    pub(super) fn at(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        sample: &Sample<'_>,
        has_trapped: bool,
    ) -> Option<Code> {
        if self.decoded > MAX_INSTRUCTIONS {
            self.clear();
        }
        let Some((in_file, offset)) = stacks.code_at(machine, sample) else {
            return self.generated_at(machine, stacks.generated_code_at(sample)?, sample, has_trapped);
        };
        let (module, binary, address) = (in_file.module, &in_file.binary, in_file.address);
        let site = self.sites.entry((module, offset, has_trapped)).or_insert_with(|| {
            let body = binary.function_around(address).ok().and_then(|bounds| {
                let decode = || {
                    binary
                        .decode(bounds.clone())
                        .ok()
                        .inspect(|body| self.decoded += body.instructions.len())
                        .map(Rc::new)
                };
                self.bodies.entry((module, bounds.start)).or_insert_with(decode).clone()
            });
            let samples = if self.hot_code.has(&in_file.path(), offset) { SAMPLES_TO_BE_HOT } else { 0 };
            Site {
                window: body.and_then(|body| Window::new(body, address, has_trapped)).map(Rc::new),
                samples,
            }
        });
        site.count(sample.ip.0.wrapping_sub(address.0))
    }

    /// The same in a `function` that has no file, whose instructions are read from the process.
    fn generated_at(
        &mut self,
        machine: &impl Machine,
        function: GeneratedCode,
        &Sample { task, ip, .. }: &Sample<'_>,
        has_trapped: bool,
    ) -> Option<Code> {
        let site =
            self.generated_sites.entry((task.pid, function.serial, ip, has_trapped)).or_insert_with(|| {
                let [start, end] =
                    [function.bounds.start, function.bounds.end].map(|address| ElfAddress(address.0));
                let decode = || {
                    let mut bytes = vec![0; end.0.checked_sub(start.0)?.min(LARGEST_GENERATED) as usize];
                    machine.memory(task.pid)?.read(Address(start.0), &mut bytes)?;
                    let body = Body::decode(Arch::from_machine(machine.arch()?), start..end, &bytes).ok()?;
                    self.decoded += body.instructions.len();
                    Some(Rc::new(body))
                };
                let body = self.generated_bodies.entry((task.pid, function)).or_insert_with(decode).clone();
                let window = body.and_then(|body| Window::new(body, ElfAddress(ip.0), has_trapped));
                Site { window: window.map(Rc::new), samples: 0 }
            });
        site.count(0)
    }
}

impl Site {
    /// Counts a sample at it, in code that lies `bias` from its own addresses.
    fn count(&mut self, bias: u64) -> Option<Code> {
        self.samples = self.samples.saturating_add(1);
        Some(Code { window: self.window.clone()?, bias, is_hot: self.samples >= SAMPLES_TO_BE_HOT })
    }
}

impl Code {
    /// The accesses around `sample`, and whether one of them held it up.
    pub(super) fn replay(&self, sample: &Sample<'_>) -> (Vec<Found>, Result<(), UnresolvedReason>) {
        let Some(sampled) = sample.registers else {
            return (Vec::new(), Err(UnresolvedReason::RegistersLost));
        };
        let registers = Registers::from_perf(sampled.likely_arch(), |number| sampled.get(number));
        let mut found = Vec::new();
        let outcome = self.window.replay(
            &Moment { registers, stack: sample.stack.map_or(&[], |stack| stack.bytes), bias: self.bias },
            &mut found,
        );
        (found, outcome)
    }
}
