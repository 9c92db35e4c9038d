use std::fmt;

use serde::{Deserialize, Serialize};

/// The linker's fingerprint of one build of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BuildId(Vec<u8>);

/// The most bytes of an id that perf records.
const PERF_WIDTH: usize = 20;

impl BuildId {
    /// Wraps `bytes`. An id that is empty or all zero identifies nothing and gives `None`.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        bytes.iter().any(|byte| *byte != 0).then(|| Self(bytes.to_vec()))
    }

    /// Whether both name the same build, given that perf pads or cuts ids to 20 bytes.
    pub fn matches(&self, other: &Self) -> bool {
        (0..PERF_WIDTH).all(|at| self.0.get(at).unwrap_or(&0) == other.0.get(at).unwrap_or(&0))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_does_not_make_another_build() {
        let id = |bytes: &[u8]| BuildId::new(bytes).unwrap();
        assert!(id(&[1, 2]).matches(&id(&[1, 2, 0, 0])));
        assert!(!id(&[1, 2]).matches(&id(&[1, 2, 3])));
        assert_eq!(BuildId::new(&[0; 20]), None);
    }
}
