//! From a sample to its frames: the kernel's part, then the user's.

use stallscope_binaries::unwind::{self, CallPath, Code, Registers, Rule, Snapshot};
use stallscope_perf::{Mode, Sample, UserRegisters, UserStack};
use stallscope_recording::{FrameId, Module, ModuleKind};
use stallscope_types::{Address, Arch, CutReason, FileOffset, MissReason, Pid, Timestamp, USUAL_CHAIN_LIMIT};

use super::Pipeline;
use super::files::Files;
use super::frames::{Frames, Site};
use super::jit::Jits;
use super::tasks::{Mapping, Phase, Process};
use super::world::World;
use crate::naming::Source;

/// The code of one process at one moment.
struct UserCode<'a, W> {
    world: &'a mut W,
    frames: &'a mut Frames,
    files: &'a mut Files,
    jits: &'a mut Jits,
    pid: Pid,
    process: &'a mut Process,
    time: Timestamp,
}

impl<W: World> UserCode<'_, W> {
    /// The site at `address`. Its rule is filled in only `for_unwinding`, since that reads the file.
    fn site(&mut self, address: Address, for_unwinding: bool) -> Option<&mut Site> {
        let offset_in = |base: &Address| FileOffset(address.0.wrapping_sub(base.0));
        let file = match (self.process.mappings.get(address)?, &self.process.program) {
            (Mapping::File(file, base), _) => Some((file, offset_in(base))),
            // A program is never unloaded, so memory in the place of its code is a copy on huge pages.
            (Mapping::Anonymous, Some(Mapping::File(file, base))) => {
                let code = self.files.binary(self.world, file, self.time).segments();
                code.iter()
                    .find_map(|segment| segment.address_of(offset_in(base)))
                    .map(|_| (file, offset_in(base)))
            }
            (Mapping::Anonymous, _) => None,
        };
        match file.filter(|(file, _)| !file.is_shared_memory(self.files.binary(self.world, file, self.time)))
        {
            Some((file, offset)) => {
                let (module, binary) = self.files.module(self.world, self.frames, file, self.time);
                let site = self.frames.site(*module, offset.0);
                if for_unwinding && site.rule.is_none() {
                    site.rule = Some(binary.rule(offset));
                }
                Some(site)
            }
            None => Some(self.jits.site(
                self.world,
                (self.frames, self.files),
                (self.pid, self.process),
                address,
                self.time,
            )),
        }
    }

    fn frame(&mut self, address: Address) -> Option<FrameId> {
        self.site(address, false).map(|site| site.frame)
    }

    /// A precise event puts its instruction among the registers of the interrupt, which came a little later and
    /// which the kernel's chain starts from. Returns whether the stack has another shape at the two.
    fn has_skidded(&mut self, sample: &Sample<'_>) -> bool {
        let interrupted = sample.chain.and_then(|chain| chain.user().iter().next()).map(Address);
        let mut rule = |address| self.at(address).map(|(_, rule)| rule.clone());
        interrupted.is_some_and(|later| {
            sample.mode == Mode::User && later != sample.ip && rule(later) != rule(sample.ip)
        })
    }

    fn unwind(
        &mut self,
        sample: &Sample<'_>,
        copy: (Arch, UserRegisters<'_>, UserStack<'_>),
        out: &mut Vec<FrameId>,
    ) -> Result<(), CutReason> {
        if self.has_skidded(sample) {
            return Err(CutReason::RegistersUnknown);
        }
        let (arch, registers, stack) = copy;
        let snapshot = Snapshot {
            arch,
            registers: Registers::from_perf(arch, |number| registers.get(number)),
            stack: stack.bytes,
            filled: stack.filled,
            chain: sample.chain.iter().flat_map(|chain| chain.user().iter().skip(1)),
        };
        unwind::unwind(snapshot, self, out)
    }

    /// Takes the processor's word for the callers. A sample in the kernel may lack the user's instruction, and then
    /// the target of the last call stands for it.
    fn follow_branches(&mut self, sample: &Sample<'_>, out: &mut Vec<FrameId>) {
        let mut calls = sample.branch_calls().into_iter().flatten().peekable();
        let interrupted = sample.chain.and_then(|chain| chain.user().iter().next()).map(Address);
        let innermost = if sample.mode == Mode::User {
            Some(sample.ip)
        } else {
            interrupted.or(calls.peek().map(|call| call.1))
        };
        out.extend(
            innermost.into_iter().chain(calls.map(|call| call.0)).map_while(|address| self.frame(address)),
        );
    }

    /// Takes the kernel's word for the callers, as far as they are in code. Go's `crosscall2` links one record that has
    /// no return address.
    fn follow_chain(&mut self, sample: &Sample<'_>, out: &mut Vec<FrameId>) {
        let mut callee = None;
        for (depth, address) in sample.chain.iter().flat_map(|chain| chain.user().iter()).enumerate() {
            let address = Address(address.wrapping_sub((depth > 0).into()));
            if let Some(frame) = self.frame(address) {
                out.push(frame);
                callee = Some(address);
            } else if !callee.take().and_then(|callee| self.at(callee)).is_some_and(|(_, rule)| rule.is_go())
            {
                break;
            }
        }
    }
}

impl<W: World> Code for UserCode<'_, W> {
    type Frame = FrameId;

    fn at(&mut self, address: Address) -> Option<(FrameId, &Rule)> {
        let site = self.site(address, true)?;
        Some((site.frame, site.rule.as_ref()?))
    }

    fn missing(&mut self) -> FrameId {
        self.frames.missing()
    }

    fn call_path(&mut self, call: Address, callee: Address) -> Option<CallPath> {
        let Mapping::File(file, base) = self.process.mappings.get(call)? else { return None };
        self.process.mappings.get(callee)?.file().filter(|other| std::ptr::eq(*other, &**file))?;
        let [call, callee] = [call, callee].map(|address| FileOffset(address.0.wrapping_sub(base.0)));
        self.files.binary(self.world, file, self.time).call_path(call, callee)
    }
}

impl Pipeline {
    /// Fills `out` with at least one frame, innermost first. An error is why they stop short of the root.
    pub(super) fn walk(
        &mut self,
        world: &mut impl World,
        sample: &Sample<'_>,
        out: &mut Vec<FrameId>,
    ) -> Result<(), CutReason> {
        match sample.mode {
            Mode::User => {}
            Mode::Kernel => {
                let callers = sample.chain.iter().flat_map(|chain| chain.kernel().iter().skip(1));
                for address in
                    std::iter::once(sample.ip.0).chain(callers.map(|address| address.wrapping_sub(1)))
                {
                    out.push(self.kernel.frame(world, &mut self.frames, Address(address)));
                }
            }
            Mode::OtherMachine => {
                out.push(self.unplaced(MissReason::OtherMachine, sample.ip));
                return Err(CutReason::NotRecorded);
            }
        }
        let kernel_frames = out.len();
        let end = self.walk_user(world, sample, out);
        let is_unmapped = |end| matches!(end, Err(CutReason::NoMapping | CutReason::BadUnwindInfo));
        if (out.is_empty() || is_unmapped(end)) && self.look_at_process(world, sample.task.pid) {
            out.truncate(kernel_frames);
            return self.walk_user(world, sample, out).inspect_err(|_| self.keep_address(sample, out));
        }
        end.inspect_err(|_| self.keep_address(sample, out))
    }

    /// The frame at `address` in the process of `sample`.
    pub(super) fn user_frame(
        &mut self,
        world: &mut impl World,
        sample: &Sample<'_>,
        address: Address,
    ) -> Option<FrameId> {
        let (Self { frames, files, jits, tasks, .. }, pid) = (self, sample.task.pid);
        UserCode { world, frames, files, jits, pid, process: tasks.process(pid), time: sample.time }
            .frame(address)
    }

    fn keep_address(&mut self, sample: &Sample<'_>, out: &mut Vec<FrameId>) {
        if out.is_empty() {
            // The kernel numbers every task that we cannot see as zero.
            let reason =
                if sample.task.pid == Pid(0) { MissReason::OtherNamespace } else { MissReason::NoMapping };
            out.push(self.unplaced(reason, sample.ip));
        }
    }

    fn walk_user(
        &mut self,
        world: &mut impl World,
        sample: &Sample<'_>,
        out: &mut Vec<FrameId>,
    ) -> Result<(), CutReason> {
        let known_arch = world.machine().map(Arch::from_machine);
        let Self { frames, files, jits, tasks, .. } = self;
        let process = tasks.process(sample.task.pid);
        let mut code =
            UserCode { world, frames, files, jits, pid: sample.task.pid, process, time: sample.time };
        let start = out.len();
        let arch = sample
            .registers
            .filter(|registers| registers.is_64_bit)
            .map(|registers| known_arch.unwrap_or(registers.likely_arch()));
        let has_chain = sample.chain.is_some_and(|chain| chain.user().iter().len() > 0);
        let end = match (arch, sample.registers, sample.stack) {
            (Some(arch @ (Arch::X86_64 | Arch::Aarch64)), Some(registers), Some(stack)) => {
                code.unwind(sample, (arch, registers, stack), out)
            }
            (_, Some(_), Some(_)) => {
                code.follow_chain(sample, out);
                Err(CutReason::UnsupportedArchitecture)
            }
            _ if sample.branch_calls().is_some_and(|calls| calls.len() > 0 || sample.mode == Mode::User) => {
                code.follow_branches(sample, out);
                Err(CutReason::BranchStack)
            }
            _ if has_chain => {
                code.follow_chain(sample, out);
                let length =
                    sample.chain.map_or(0, |chain| chain.kernel().iter().len() + chain.user().iter().len());
                let reason = match length {
                    _ if code.world.has_unwound_chains() => CutReason::UnwoundByRecorder,
                    USUAL_CHAIN_LIMIT if out.len() == length => CutReason::ChainLimit,
                    _ => CutReason::FramePointerChain,
                };
                Err(if out.len() > start { reason } else { CutReason::NoMapping })
            }
            _ if sample.chain.is_none() || sample.mode == Mode::User => Err(CutReason::NotRecorded),
            // A kernel thread has no user's part to miss.
            _ if sample.mode == Mode::Kernel
                && code.process.mappings.is_empty()
                && code.process.phase == Phase::Running =>
            {
                Ok(())
            }
            _ => Err(CutReason::NoUserStack),
        };
        if sample.mode == Mode::User {
            // A precise event reports an instruction that the registers have already moved on from.
            let Some(sampled) = code.frame(sample.ip) else {
                out.clear();
                return Err(CutReason::NoMapping);
            };
            out.splice(..out.len().min(1), [sampled]);
            code.process.phase = Phase::Running;
            return end;
        }
        match (end, code.process.phase) {
            (Err(_), Phase::Starting) if out.len() == start => Err(CutReason::ExecInProgress),
            (Err(CutReason::NoMapping), Phase::Exited) => Err(CutReason::NoUserStack),
            (Err(_), _)
                if sample.stack.is_some_and(|stack| stack.bytes.is_empty()) && out.len() <= start + 1 =>
            {
                Err(CutReason::NoUserStack)
            }
            _ => end,
        }
    }

    /// A frame at an address that belongs to no known code.
    fn unplaced(&mut self, reason: MissReason, address: Address) -> FrameId {
        let (kind, path) = match reason {
            MissReason::OtherMachine => (ModuleKind::OtherMachine, "[guest]"),
            _ => (ModuleKind::Unmapped, "[unknown]"),
        };
        let module = *self.unplaced.entry(reason).or_insert_with(|| {
            self.frames.add_module(
                Module { kind, path: path.to_owned(), build_id: None },
                Source::Missing(reason.into()),
            )
        });
        self.frames.site(module, address.0).frame
    }
}
