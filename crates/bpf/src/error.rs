//! Why a BPF object did not load, and what the user can do about it.

use std::error::Error;
use std::fmt::Display;

use stallscope_host::Host;

/// A failure to load, attach or read an object, with all of its causes on one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BpfError(String);

impl From<std::io::Error> for BpfError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl BpfError {
    /// Keeps the first line of each cause, because the verifier's log runs to thousands of lines.
    pub(crate) fn new(error: impl Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        let first_line = |error: &dyn Error| error.to_string().lines().next().unwrap_or_default().to_owned();
        Self(causes.map(first_line).collect::<Vec<_>>().join(": "))
    }

    pub(crate) fn missing(kind: &str, name: &str) -> Self {
        Self(format!("the BPF object has no {kind} `{name}`"))
    }
}

/// The reason and the fix for an object that could not be started. Without privileges the kernel's `cause` is left
/// out, since it names whichever call happened to be refused first.
pub fn explain(host: &Host, cause: impl Display) -> String {
    if host.permissions().privileged {
        format!(
            "{cause}; it needs CAP_BPF, Linux 5.8 with CONFIG_DEBUG_INFO_BTF=y, and before 5.11 a high `ulimit -l`"
        )
    } else {
        "it needs privileges; run with sudo, or with CAP_BPF and CAP_PERFMON".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("the program was refused\n0: (b7) r0 = 0\n1: (95) exit")]
    struct Refused(#[source] io::Error);

    #[test]
    fn an_error_has_its_causes_and_not_the_verifiers_log() {
        let error = BpfError::new(Refused(io::Error::other("not permitted")));
        assert_eq!(error.to_string(), "the program was refused: not permitted");
    }
}
