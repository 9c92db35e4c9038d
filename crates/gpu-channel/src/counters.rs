//! The counters that are plain queries of GL or Vulkan, and so are the same on every driver.

/// The most counters of one context, its span included. Each has a bit in a word.
pub const MAX_COUNTERS: usize = 64;

/// A counter that is a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable {
    /// The name that scripts see.
    pub name: &'static str,
    /// The query's target in GL.
    pub target: u32,
    /// The version of desktop GL that has the stage which it counts.
    pub since: (u32, u32),
    /// Its `VkQueryPipelineStatisticFlagBits`, or 0 if it is no statistic.
    pub statistic: u32,
}

const fn counter(name: &'static str, target: u32, since: (u32, u32), statistic: u32) -> Portable {
    Portable { name, target, since, statistic }
}

/// The nanoseconds between two timestamps in the command stream. It is counter 0 of every context.
pub const SPAN: Portable = counter("gpu_ns", 0x8E28, (1, 5), 0);

/// The other portable counters. Their order gives their ids in our GL_AMD_performance_monitor.
pub const PORTABLE: [Portable; 12] = [
    counter("vertices", 0x82EE, (1, 5), 0x1),
    counter("primitives", 0x82EF, (1, 5), 0x2),
    counter("fragment_invocations", 0x82F4, (1, 5), 0x80),
    counter("samples_passed", 0x8914, (1, 5), 0),
    counter("vertex_invocations", 0x82F0, (1, 5), 0x4),
    counter("clipper_input", 0x82F6, (1, 5), 0x20),
    counter("clipper_output", 0x82F7, (1, 5), 0x40),
    counter("geometry_invocations", 0x887F, (3, 2), 0x8),
    counter("geometry_primitives", 0x82F3, (3, 2), 0x10),
    counter("tess_control_patches", 0x82F1, (4, 0), 0x100),
    counter("tess_evaluation_invocations", 0x82F2, (4, 0), 0x200),
    counter("compute_invocations", 0x82F5, (4, 3), 0x400),
];

/// Whether GL counts a counter without being asked for it. Vulkan also counts `compute_invocations`.
pub fn is_default_counter(name: &str) -> bool {
    PORTABLE[..4].iter().any(|counter| counter.name == name)
}

/// Whether `wanted`, which may have a group before it and a `*` after it, names a counter.
pub fn names_counter(wanted: &str, group: &str, name: &str) -> bool {
    let group = if group.is_empty() { "portable" } else { group };
    let short = wanted.strip_prefix(group).and_then(|rest| rest.strip_prefix('/')).unwrap_or(wanted);
    short.strip_suffix('*').map_or(short == name, |start| name.starts_with(start))
}

/// The names that users see for those of `offers`, each a group and a name, that fit a context on `renderer`; and a sentence
/// for each thing that is `wanted` and will not be counted.
pub fn choose_counters(
    offers: &[(&str, &str)],
    wanted: &[String],
    renderer: &str,
) -> (Vec<String>, Vec<String>) {
    let absent =
        wanted.iter().filter(|wanted| !offers.iter().any(|(group, name)| names_counter(wanted, group, name)));
    let mut problems: Vec<String> = absent
        .map(|name| {
            format!(
                "{renderer} has no counter `{name}` in this context. `stallscope list gpu` shows the names."
            )
        })
        .collect();
    if offers.len() > MAX_COUNTERS {
        problems.push(format!(
            "Only the first {MAX_COUNTERS} of {} counters are counted. Choose fewer.",
            offers.len()
        ));
    }
    let offers = &offers[..offers.len().min(MAX_COUNTERS)];
    let is_ambiguous = |name: &str| offers.iter().filter(|other| other.1 == name).count() > 1;
    let label = |&(group, name): &(&str, &str)| {
        if is_ambiguous(name) && !group.is_empty() { format!("{group}/{name}") } else { name.to_owned() }
    };
    (offers.iter().map(label).collect(), problems)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_named_with_or_without_their_group() {
        let named = |wanted| names_counter(wanted, "MP counters", "branch");
        assert!(["branch", "bra*", "MP counters/branch", "MP counters/*"].into_iter().all(named));
        assert!(!["bra", "branches", "MP/branch", "MP counters"].into_iter().any(named));
    }
}
