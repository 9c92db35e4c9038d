//! Choosing functions by the names that the user gave, and explaining a name that matches none.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use stallscope_binaries::find::Finder;
use stallscope_binaries::{Variables, demangle, whole_of};
use stallscope_demangle::{Fit, FunctionPattern, plain_name};
use stallscope_runtimes::Program;
use stallscope_session::on_path;
use stallscope_types::{ElfAddress, Pid, ProbeMethod};

use super::error::NameError;
use super::governor::Limits;
use super::probe_set::ProbeSet;
use super::{MAX_PROCESSES, family};
use crate::image::Image;

const NEAR_NAMES: usize = 5;
/// How long DWARF is searched for inlined copies.
const DWARF_TIMEOUT: Duration = Duration::from_secs(5);

/// Where to look for functions by their names.
#[derive(Clone, Copy, Debug)]
pub(super) enum SearchScope<'a> {
    /// In these processes and their descendants.
    Processes(&'a [Pid]),
    /// In a program that is about to be launched, and the libraries that it links to.
    Program(&'a Path),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Match {
    image: usize,
    start: ElfAddress,
    fit: Fit,
    raw_name: String,
    is_resolver: bool,
}

pub(super) fn choose(
    finder: &Arc<Finder>,
    patterns: &[String],
    subject: SearchScope<'_>,
) -> Result<ProbeSet, NameError> {
    let images = match subject {
        SearchScope::Program(name) => {
            let path = on_path(name)
                .filter(|path| path.exists())
                .ok_or_else(|| NameError::Missing(name.display().to_string()))?;
            Image::of_program(finder, &path)
                .ok_or_else(|| NameError::NotAProgram(name.display().to_string()))?
        }
        SearchScope::Processes(roots) => Image::of_processes(finder, &family(finder.host(), roots)),
    };
    let matches: Vec<Vec<Match>> = patterns.iter().map(|pattern| find(&images, pattern)).collect();
    check_count(matches.iter().map(Vec::len).sum(), ProbeMethod::Multi)?;
    let mut probe_set = ProbeSet::new(images, true);
    let mut unmatched = Vec::new();
    for (pattern, matches) in patterns.iter().zip(matches) {
        if matches.is_empty() {
            unmatched.push((pattern, explain(&probe_set.images, pattern)));
        }
        for Match { image, start, raw_name, is_resolver, .. } in matches {
            if is_resolver {
                let reason = format!(
                    "it only picks a variant for the CPU when the program starts; trace those, as '*{raw_name}_*'"
                );
                let module = probe_set.images[image].name().to_owned();
                probe_set.add_skipped(&raw_name, &module, &reason);
            } else {
                probe_set.add(finder.host(), image, start, &raw_name);
            }
        }
    }
    unmatched.iter().for_each(|(pattern, reason)| probe_set.add_skipped(pattern, "", reason));
    super::same_names::qualify(&mut probe_set);
    check_any(&probe_set).map(|()| probe_set)
}

/// Leaves out what probes cannot trace.
pub(super) fn fit_to_probes(probe_set: &mut ProbeSet, method: ProbeMethod) -> Result<(), NameError> {
    check_count(probe_set.active().len(), method)?;
    let (mut users, mut seen) = (Vec::new(), FxHashSet::default());
    users.extend(
        probe_set.images.iter().flat_map(|image| image.users.iter().copied()).filter(|pid| seen.insert(*pid)),
    );
    if let Some(kept) = users.get(..MAX_PROCESSES).filter(|kept| kept.len() < users.len()) {
        probe_set.images.iter_mut().for_each(|image| image.users.retain(|pid| kept.contains(pid)));
        probe_set.too_many_processes = Some(users.len());
    }
    probe_set.skip_unprobeable();
    check_any(probe_set)
}

fn check_count(found: usize, method: ProbeMethod) -> Result<(), NameError> {
    let most = Limits::of(method).named;
    if found > most { Err(NameError::TooMany { found, most }) } else { Ok(()) }
}

fn check_any(probe_set: &ProbeSet) -> Result<(), NameError> {
    let reasons = || probe_set.omissions().into_iter().take(NEAR_NAMES).collect::<Vec<_>>().join(". Also, ");
    if probe_set.active().is_empty() { Err(NameError::Nothing(reasons())) } else { Ok(()) }
}

/// A name without its scope, type arguments and parameters.
fn last_identifier(name: &str) -> String {
    let is_border = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    plain_name(name).rsplit(is_border).find(|word| !word.is_empty()).unwrap_or_default().to_owned()
}

/// How `pattern` fits the function that the linker calls `raw_name`.
fn fit(pattern: &FunctionPattern, raw_name: &str) -> Option<Fit> {
    let name = demangle(raw_name);
    pattern
        .matches_literally(raw_name)
        .then_some(Fit::Whole)
        .or_else(|| pattern.fit(&name.name, &name.parameters))
}

fn find(images: &[Image], pattern: &str) -> Vec<Match> {
    let wanted = FunctionPattern::new(pattern);
    let search = |hint: &str| {
        let mut found = Vec::new();
        for (image, Image { binary, .. }) in images.iter().enumerate() {
            binary.for_each_function(|function| {
                if function.name.contains(hint)
                    && whole_of(function.name).is_none()
                    && let Some(fit) = fit(&wanted, function.name)
                {
                    found.push(Match {
                        image,
                        start: function.start,
                        fit,
                        raw_name: function.name.to_owned(),
                        is_resolver: function.is_resolver,
                    });
                }
            });
        }
        found
    };
    // Demangling every name takes seconds, and a function's own name nearly always stands in the mangled one.
    let hinted = (!pattern.contains(['*', '?'])).then(|| search(&last_identifier(pattern)));
    let mut found = hinted.filter(|found| !found.is_empty()).unwrap_or_else(|| search(""));
    // A library's `read` must not hide the program's own `db::read`.
    let first_whole = found.iter().filter(|found| found.fit == Fit::Whole).map(|found| found.image).min();
    found.retain(|found| {
        found.fit == Fit::Whole || first_whole.is_none_or(|whole| found.image == 0 && whole > 0)
    });
    found.sort_unstable();
    found.dedup_by_key(|found| (found.image, found.start));
    found
}

/// Why nothing matches `pattern`, and what might have been meant.
fn explain(images: &[Image], pattern: &str) -> String {
    let wanted = last_identifier(pattern);
    let mut near: Vec<(usize, String)> = Vec::new();
    for Image { binary, .. } in images {
        binary.for_each_function(|function| {
            let name = demangle(function.name).name;
            let (own, wanted) = (last_identifier(&name).to_lowercase(), wanted.to_lowercase());
            let distance = strsim::damerau_levenshtein(&own, &wanted);
            if (distance <= (wanted.len() / 3).max(1) || (wanted.len() > 2 && own.contains(&wanted)))
                && whole_of(&name).is_none()
            {
                near.push((distance, name));
            }
        });
    }
    near.sort_unstable();
    near.dedup();
    let near: Vec<String> = near.iter().take(NEAR_NAMES).map(|(_, name)| format!("`{name}`")).collect();
    let near = if near.is_empty() { String::new() } else { format!("; near names are {}", near.join(", ")) };

    let is_runtime = |(place, image): (usize, &Image)| {
        let file = Arc::clone(&image.binary) as Arc<dyn Program>;
        stallscope_runtimes::recognise(image.name(), place == 0, &file).is_some()
    };

    let started = Instant::now();
    let holder = images.iter().find_map(|image| {
        let start = Variables::open(Arc::clone(&image.binary))?
            .inlined_into(&wanted, &|| started.elapsed() < DWARF_TIMEOUT)?;
        Some(demangle(&image.binary.name(Some(start)).ok()?).name)
    });
    match holder {
        Some(holder) => format!(
            "it has only inlined copies, which have no calls; trace a function that holds one, such as `{holder}`, or mark it noinline{near}"
        ),
        None if images.iter().enumerate().any(is_runtime) => format!(
            "no native function matches, and those of Python and Java cannot be traced; `stallscope report -t tree` has their time{near}"
        ),
        None if near.is_empty() => format!(
            "no function of {} or its libraries matches; the file may be stripped, and `stallscope report -t hot` lists names that it has",
            images.first().map_or("the program", Image::name)
        ),
        None => format!("no function matches{near}"),
    }
}
