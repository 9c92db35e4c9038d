//! The runtimes that generate or interpret code, and the languages of frames.

use serde::{Deserialize, Serialize};

/// What generated a process's code. Each has its own way of publishing names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Runtime {
    /// OpenJDK's virtual machine.
    HotSpot,
    /// Node.js.
    Node,
    /// .NET's CoreCLR.
    DotNet,
    /// Erlang's BEAM.
    Erlang,
    /// Julia.
    Julia,
    /// CRuby.
    Ruby,
    /// PHP.
    Php,
    /// PostgreSQL, which compiles the expressions of large queries.
    Postgres,
    /// CPython.
    Python,
    /// Android's runtime.
    Art,
}

/// The stub that lies just within the Python frames of a thread which does not hold the GIL.
pub const WITHOUT_GIL: &str = "[without the GIL]";

/// The start of the name of the stub that marks a subinterpreter's stacks. It is the caller of their outermost Python frame.
pub const SUBINTERPRETER: &str = "[subinterpreter ";

/// What a frame's function is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Language {
    /// Anything that runs as machine code in user mode, and that no runtime has named.
    #[default]
    Native,
    /// Anything in the kernel.
    Kernel,
    /// Python.
    Python,
    /// Java, and whatever else a JVM runs.
    Java,
}

impl Language {
    /// The name that scripts see.
    pub fn code(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Python => "python",
            Self::Java => "java",
        }
    }

    /// The module that its runtime's own stubs are in.
    pub fn stub_module(self) -> &'static str {
        if self == Self::Python { "[python]" } else { "[jvm]" }
    }

    /// Whether a runtime runs it.
    pub fn is_managed(self) -> bool {
        !matches!(self, Self::Native | Self::Kernel)
    }
}

/// How the paths of the libraries that stallscope preloads begin, and those of their channels.
pub const PRELOADED_PREFIX: &str = "/memfd:stallscope-";
