//! Why something is not known. The `code` of each reason is part of the JSON output.

use serde::{Deserialize, Serialize};

/// How many frame pointers the kernel follows, unless `kernel.perf_event_max_stack` was changed.
pub const USUAL_CHAIN_LIMIT: usize = 127;
/// A walk stops after so many frames. With those of the kernel, that is within what a recording may hold.
pub const LONGEST_WALK: usize = 32_000;

/// Why a stack ends before its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CutReason {
    /// The part of the recording that held the stack is damaged.
    Damaged,
    /// The stack goes on beyond the bytes that were copied.
    StackTooDeep,
    /// The kernel could not read all of the stack when it took the sample.
    StackUnreadable,
    /// A signal handler ran on a stack of its own, and only that one was copied.
    AlternateSignalStack,
    /// The sample has no user registers, as when a thread is starting or exiting.
    NoUserStack,
    /// The process was replacing its program.
    ExecInProgress,
    /// There is no unwinder for the instruction set.
    UnsupportedArchitecture,
    /// The code has neither unwind rules nor a usable frame pointer.
    NoUnwindInfo,
    /// Following the unwind rules led to something that cannot be a caller.
    BadUnwindInfo,
    /// The file with the unwind rules was not found.
    FileMissing,
    /// The address lies in no known mapping.
    NoMapping,
    /// The kernel's walk along frame pointers stopped before a known root.
    FramePointerChain,
    /// The recording holds only the sampled address.
    NotRecorded,
    /// The next step needs a register that `/proc` lacks, or that had moved on since a precise event.
    RegistersUnknown,
    /// Go's runtime switched stacks, and no frame pointer leads back to the goroutine's.
    StackSwitch,
    /// The processor's record of calls (LBR) ended before a known root.
    BranchStack,
    /// Another recorder unwound the stack, and stopped before a known root.
    UnwoundByRecorder,
    /// The kernel followed as many frame pointers as it may.
    ChainLimit,
    /// A runtime's generated code was between two frames, or had changed by the time that it was read.
    RuntimeFrame,
}

impl CutReason {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::StackTooDeep => "stack-too-deep",
            Self::StackUnreadable => "stack-unreadable",
            Self::AlternateSignalStack => "alternate-signal-stack",
            Self::NoUserStack => "no-user-stack",
            Self::ExecInProgress => "exec-in-progress",
            Self::UnsupportedArchitecture => "unsupported-architecture",
            Self::NoUnwindInfo => "no-unwind-info",
            Self::BadUnwindInfo => "bad-unwind-info",
            Self::FileMissing => "file-missing",
            Self::NoMapping => "no-mapping",
            Self::FramePointerChain => "frame-pointer-chain",
            Self::NotRecorded => "not-recorded",
            Self::RegistersUnknown => "registers-unknown",
            Self::StackSwitch => "stack-switch",
            Self::BranchStack => "branch-stack",
            Self::UnwoundByRecorder => "unwound-by-recorder",
            Self::ChainLimit => "frame-pointer-limit",
            Self::RuntimeFrame => "runtime-frame",
        }
    }

    /// The name of the frame that stands for the missing callers.
    pub fn label(self) -> String {
        format!("[incomplete: {}]", self.code())
    }
}

/// Why an address has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MissReason {
    /// The part of the recording that held the name is damaged or was never written.
    Damaged,
    /// The file has no symbol table, and no debug file was found.
    Stripped,
    /// The file has a symbol table, but no symbol covers the address.
    NoSymbol,
    /// The file was not found.
    FileMissing,
    /// The file that was found is another build.
    BuildIdMismatch,
    /// A file was found, but nothing shows that it is the one that ran.
    FileUnverified,
    /// The file is not a readable ELF file.
    FileDamaged,
    /// The file was overwritten in place while it was being read.
    FileChanged,
    /// The address lies in no known mapping.
    NoMapping,
    /// The code was generated at run time, and its runtime published no name for it.
    JitWithoutMap,
    /// The kernel hid its addresses from the recorder.
    KernelSymbolsHidden,
    /// No symbols for the recorded kernel are at hand.
    KernelSymbolsMissing,
    /// The kernel symbols that were given belong to another kernel.
    KernelSymbolsMismatch,
    /// The sample was taken in kernel mode, at an address where the kernel has no code.
    KernelAddressInvalid,
    /// The address belongs to a kernel module that was not loaded when symbols were read.
    KernelModuleUnloaded,
    /// The sample was taken in a virtual machine or a hypervisor.
    OtherMachine,
    /// The process is outside the recorder's pid namespace.
    OtherNamespace,
    /// The list of kernel symbols lacks the local ones, so the function around an address is not known.
    KernelSymbolsPartial,
    /// The layout of this version of a runtime is not known.
    RuntimeUnsupported,
    /// A runtime's frames or their names could not be read, or failed a check.
    RuntimeUnreadable,
    /// A runtime has more frames than are read.
    RuntimeTooDeep,
    /// Code was freed between the sample and the reading of its name, so that may be another's.
    CodeReplaced,
}

impl MissReason {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Stripped => "stripped",
            Self::NoSymbol => "no-symbol",
            Self::FileMissing => "file-missing",
            Self::BuildIdMismatch => "build-id-mismatch",
            Self::FileUnverified => "file-unverified",
            Self::FileDamaged => "file-damaged",
            Self::FileChanged => "file-changed",
            Self::NoMapping => "no-mapping",
            Self::JitWithoutMap => "jit-without-map",
            Self::KernelSymbolsHidden => "kernel-symbols-hidden",
            Self::KernelSymbolsMissing => "kernel-symbols-missing",
            Self::KernelSymbolsMismatch => "kernel-symbols-mismatch",
            Self::KernelAddressInvalid => "kernel-address-invalid",
            Self::KernelModuleUnloaded => "kernel-module-unloaded",
            Self::OtherMachine => "other-machine",
            Self::OtherNamespace => "other-pid-namespace",
            Self::KernelSymbolsPartial => "kernel-symbols-partial",
            Self::RuntimeUnsupported => "runtime-unsupported",
            Self::RuntimeUnreadable => "runtime-unreadable",
            Self::RuntimeTooDeep => "runtime-too-deep",
            Self::CodeReplaced => "code-replaced",
        }
    }
}

/// One place where symbols were looked for, and what was there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// A path or a URL.
    pub place: String,
    /// Why it did not serve, such as "not found".
    pub outcome: String,
}

/// The full account of a missing name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Miss {
    /// The cause.
    pub reason: MissReason,
    /// Every place that was tried, in order.
    pub searched: Vec<Attempt>,
}

impl From<MissReason> for Miss {
    fn from(reason: MissReason) -> Self {
        Self { reason, searched: Vec::new() }
    }
}
