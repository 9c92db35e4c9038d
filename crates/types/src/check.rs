/// Whether one ability works on a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// The ability, by the name that scripts see.
    pub name: &'static str,
    /// Whether it works.
    pub works: bool,
    /// What was found.
    pub detail: String,
    /// How to enable it, if it does not work and something can be done.
    pub fix: Option<String>,
}
