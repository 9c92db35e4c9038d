//! A statement about a recording, with its evidence and what to do about it.

/// Something that the reader should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its kind, by the name that scripts see.
    pub kind: &'static str,
    /// What was found, in one sentence.
    pub title: String,
    /// What shows it.
    pub evidence: String,
    /// What to do.
    pub advice: String,
}
