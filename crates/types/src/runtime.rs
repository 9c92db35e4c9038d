//! The runtimes that generate code.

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
