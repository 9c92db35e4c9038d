//! Deciding which bodies of code, and which inlined copies, are one function.
//!
//! Within one build, code that starts at two addresses is two functions, and an inlined copy belongs to the function
//! that is declared in the same place. Across builds at one path, each function is paired with the likeliest of its name.
//! Whatever is unknown counts as agreeing, so files that say nothing but names are grouped by name.

use stallscope_recording::TextId;

use super::identity::Identity;

/// An instance is compared with at most this many others, so that a crafted file cannot take quadratic time.
const MAX_COMPARED: usize = 64;

/// One body of code, or the inlined copies of one declaration, in one build.
#[derive(Default)]
pub(super) struct Instance {
    pub(super) build: usize,
    pub(super) name: TextId,
    pub(super) identity: Identity,
    /// Whether the line of its identity is that of its declaration.
    pub(super) is_declared: bool,
    /// Otherwise, its compilation unit and its entry in that.
    pub(super) entry: Option<(u64, u64)>,
    /// The last line that was sampled.
    pub(super) last_line: u32,
    pub(super) folded: Vec<TextId>,
}

impl Instance {
    pub(super) fn has_code(&self) -> bool {
        self.identity.start.is_some()
    }

    fn may_be(&self, other: &Self) -> bool {
        let (own, others) = (&self.identity, &other.identity);
        let both_declared = self.is_declared && other.is_declared;
        // GCC gives an inlined static function no linker's name, and so no parameters.
        let lacks_parameters =
            |instance: &Self| !instance.has_code() && instance.identity.parameters.is_empty();
        let is_same_overload = own.parameters == others.parameters
            || both_declared && [self, other].into_iter().any(lacks_parameters);
        if self.build != other.build {
            let is_other_library =
                own.module != others.module && !own.is_name_only() && !others.is_name_only();
            return is_same_overload && !is_other_library && own.likeness(others).is_some();
        }
        // Instances of one macro or template have entries of their own, but the same lines.
        let are_apart =
            own.line.min(others.line) > 0 && (self.last_line < others.line || other.last_line < own.line);
        let is_elsewhere = own.has_other_path(others)
            || both_declared && own.line != others.line
            || are_apart
                && self
                    .entry
                    .zip(other.entry)
                    .is_some_and(|(own, other)| own.0 == other.0 && own.1 != other.1);
        is_same_overload && !is_elsewhere && !(self.has_code() && other.has_code())
    }
}

/// Divides `namesakes`, which are indices into `instances`, into functions. Each has its code first.
pub(super) fn functions(instances: &[Instance], mut namesakes: Vec<usize>) -> Vec<Vec<usize>> {
    namesakes.sort_by_key(|index| {
        let Instance { build, identity, .. } = &instances[*index];
        (identity.start.is_none(), &identity.parameters, *build, identity.start)
    });
    let mut functions: Vec<Vec<usize>> = Vec::new();
    for index in namesakes {
        let instance = &instances[index];
        let first = |function: &[usize]| &instances[function[0]];
        let fits = |function: &[usize]| {
            function.iter().take(MAX_COMPARED).all(|other| instance.may_be(&instances[*other]))
        };
        let mut candidates: Vec<_> =
            functions.iter_mut().rev().take(MAX_COMPARED).filter(|function| fits(function)).collect();
        // Nothing says which instance of a generic function an inlined copy is of.
        let is_rival =
            |function: &[usize]| first(function).has_code() && first(function).build == instance.build;
        if candidates.iter().filter(|function| is_rival(function)).count() > 1 {
            candidates.retain(|function| !first(function).has_code());
        }
        match candidates
            .into_iter()
            .max_by_key(|function| instance.identity.likeness(&first(function).identity))
        {
            Some(function) => function.push(index),
            None => functions.push(vec![index]),
        }
    }
    functions
}
