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
    pub(crate) fn new(error: impl Error) -> Self {
        let mut text = String::new();
        for cause in std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()) {
            let cause = without_log(&cause.to_string());
            if !text.contains(&cause) {
                text += &format!("{}{cause}", if text.is_empty() { "" } else { ": " });
            }
        }
        Self(text)
    }

    pub(crate) fn missing(kind: &str, name: &str) -> Self {
        Self(format!("the BPF object has no {kind} `{name}`"))
    }
}

/// The verifier's log runs to thousands of lines. Its complaint is the last before its statistics.
fn without_log(message: &str) -> String {
    const STATISTICS: [&str; 3] = ["processed ", "verification time ", "stack depth "];
    let Some((before, log)) = message.split_once("Verifier output:") else {
        return message.lines().next().unwrap_or_default().to_owned();
    };
    let is_complaint =
        |line: &&str| !line.is_empty() && !STATISTICS.iter().any(|start| line.starts_with(start));
    match log.lines().map(str::trim).rfind(is_complaint) {
        Some(complaint) => format!("{before}The verifier said: {complaint}"),
        None => before.trim_end_matches(['.', ' ']).to_owned(),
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
    #[error("it was refused: {0}. Verifier output: 0: (95) exit\nR0 !read_ok\nprocessed 1 insns\n")]
    struct Refused(#[source] io::Error);

    #[test]
    fn an_error_has_its_causes_once_and_only_the_complaint_of_the_verifiers_log() {
        let error = BpfError::new(Refused(io::Error::other("not permitted")));
        assert_eq!(error.to_string(), "it was refused: not permitted. The verifier said: R0 !read_ok");
    }
}
