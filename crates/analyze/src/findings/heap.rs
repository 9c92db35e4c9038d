//! Findings about memory that keeps growing, and about memory that is allocated only to be freed again.

use std::time::Duration;

use super::{Nature, Precedence, Ranked, finding};
use crate::Profile;
use crate::heap::{EXPLAINING_SHARE, Heap, HeapSite, WITHOUT_PYTHON, heap};
use crate::resident::{ProcessMemory, resident};
use crate::words::{bytes, number, percent, seconds};

/// So many sites that grow get a finding each, if they have this part of the first one's growth.
const GROWING_SITES: usize = 2;
const NOTABLE_PART: f64 = 0.25;
/// A site churns if it allocates so many times what it ever holds, at one of these rates.
const TURNOVER: u64 = 10;
const BYTES_PER_SECOND: f64 = (10 << 20) as f64;
const ALLOCATIONS_PER_SECOND: f64 = 10_000.0;

pub(super) fn findings<'a>(profile: &Profile<'a>) -> Vec<Ranked<'a>> {
    let view = heap(profile);
    let mut growing =
        Vec::from_iter(view.iter().flat_map(|view| &view.sites).filter_map(|it| Some((it, it.growth?))));
    growing.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes));
    let (most, explained) =
        (growing.first().map_or(0.0, |it| it.1.bytes), growing.iter().map(|it| it.1.bytes).sum::<f64>());
    let notable =
        growing.iter().take(GROWING_SITES).filter(|(_, growth)| growth.bytes >= NOTABLE_PART * most);
    let mut all = Vec::from_iter(notable.filter_map(|(site, growth)| {
        Some(of_growing_site(profile, view.as_ref().ok()?, site, growth.per_second))
    }));
    let process = resident(profile).ok().and_then(|view| view.processes.into_iter().next());
    let is_unexplained =
        |it: &ProcessMemory| it.growth.is_some_and(|growth| explained < EXPLAINING_SHARE * growth.bytes);
    all.extend(process.filter(is_unexplained).and_then(|process| of_process(profile, &process)));
    all.extend(view.ok().and_then(|view| of_churn(profile, &view)));
    all
}

fn at_site<'a>(
    profile: &Profile<'a>,
    site: &HeapSite<'a>,
    found: crate::Finding,
    by: fn(&crate::heap::Figures) -> u64,
) -> Ranked<'a> {
    let stack = site.stacks.iter().max_by_key(|(_, figures)| by(figures)).map(|(stack, _)| stack.clone());
    let ranked = Ranked::new(Nature::Cause, Duration::ZERO, found, "heap").at(profile, site.site);
    Ranked { stack: stack.unwrap_or_default(), precedence: Precedence::Last, ..ranked }
}

fn of_growing_site<'a>(
    profile: &Profile<'a>,
    view: &Heap<'a>,
    site: &HeapSite<'a>,
    per_second: f64,
) -> Ranked<'a> {
    let (name, figures) = (&profile.functions[site.site.function].name, &site.figures);
    let held = if figures.live.bytes() < figures.peak.bytes() { figures.peak } else { figures.live };
    let remarks = [
        (held.error() > 0).then(|| format!(" Sampling may be off by {}.", bytes(held.error()))),
        (figures.live.bytes() < held.bytes() / 2)
            .then(|| " Most of it was freed only at the very end.".to_owned()),
        view.resident_gain.map(|gain| {
            format!(" Frees of older blocks are not seen; the resident memory rose by {}.", bytes(gain))
        }),
    ];
    let python = site.lacks_python.then(|| format!(" {WITHOUT_PYTHON}"));
    let found = finding(
        "heap-growth",
        format!("The memory that {name} allocates keeps growing, by {} a second.", bytes(per_second as u64)),
        format!(
            "It came to hold {}, of the {} that it allocated.{}",
            bytes(held.bytes()),
            bytes(figures.allocated.bytes()),
            String::from_iter(remarks.into_iter().flatten())
        ),
        &format!(
            "Free these blocks, or set a limit to whatever keeps them. If they are meant to pile up, a longer recording shows where that ends.{}",
            python.unwrap_or_default()
        ),
    );
    Ranked {
        precedence: Precedence::BeforeSymptoms,
        ..at_site(profile, site, found, |it| it.live.bytes().max(it.peak.bytes()))
    }
}

fn of_churn<'a>(profile: &Profile<'a>, view: &Heap<'a>) -> Option<Ranked<'a>> {
    let length = view.duration.as_secs_f64();
    let share = |site: &HeapSite<'_>| {
        site.figures.allocated.bytes() as f64 / view.total.allocated.bytes().max(1) as f64
    };
    let weight = |site: &HeapSite<'_>| share(site).max(site.figures.allocations / view.total.allocations);
    let churns = |site: &&HeapSite<'_>| {
        let (figures, allocated) = (&site.figures, site.figures.allocated.bytes());
        !view.sites.iter().any(|it| it.growth.is_some() && it.site.function == site.site.function)
            && allocated / TURNOVER >= figures.peak.bytes().max(figures.live.bytes())
            && weight(site) >= NOTABLE_PART
            && (allocated as f64 / length >= BYTES_PER_SECOND
                || figures.allocations / length >= ALLOCATIONS_PER_SECOND)
    };
    let site = view.sites.iter().filter(churns).max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
    let (name, figures) = (&profile.functions[site.site.function].name, &site.figures);
    let found = finding(
        "heap-churn",
        format!(
            "{name} allocates {} a second, and frees it again.",
            bytes((figures.allocated.bytes() as f64 / length) as u64)
        ),
        format!(
            "That is {} of all bytes, in {} allocations a second of {} on average. None of it piles up.",
            percent(share(site)),
            number((figures.allocations / length) as u64),
            bytes((figures.allocated.bytes() as f64 / figures.allocations) as u64)
        ),
        "If the allocator shows among the hot functions, reuse the buffers, reserve capacity, or keep them on the stack.",
    );
    Some(at_site(profile, site, found, |it| it.allocated.bytes()))
}

fn of_process<'a>(profile: &Profile<'a>, process: &ProcessMemory) -> Option<Ranked<'a>> {
    let ([first, highest, _], growth) = (process.outline(), process.growth?);
    let has = |is_it: fn(&crate::Function) -> bool| profile.functions.table().values().iter().any(is_it);
    let advice = if has(|function| function.module == "libjvm.so") {
        "A JVM's heap may grow up to -Xmx. `jcmd PID GC.class_histogram` shows what fills it, and `stallscope record --heap` its native memory.".to_owned()
    } else if has(|function| function.name.starts_with("runtime.goexit")) {
        "Go's heap profile shows what holds it (`go tool pprof`). `stallscope record --heap` sees only what C code allocates.".to_owned()
    } else if crate::heap::has_data(profile) {
        "No site that --heap sampled grows like it. It may be a runtime's own heap, older memory that is getting touched, freed blocks that the allocator keeps, or many sites that grow a little each.".to_owned()
    } else if profile.passes().any(|pass| pass.run.is_some()) {
        "See which code allocates it: run the command again with `stallscope record --heap -- COMMAND`."
            .to_owned()
    } else {
        format!("See which code allocates it: `sudo stallscope record --heap -p {}`.", process.pid)
    };
    let found = finding(
        "memory-growth",
        format!(
            "The memory of {} (pid {}) keeps growing, by {} a second.",
            process.name,
            process.pid,
            bytes(growth.per_second as u64)
        ),
        format!(
            "Its resident anonymous memory went from {} to {} in {}, and grew in every part of that time.",
            bytes(first.anonymous),
            bytes(highest.anonymous),
            seconds(highest.at.saturating_sub(first.at))
        ),
        &advice,
    );
    Some(Ranked {
        precedence: Precedence::Last,
        ..Ranked::new(Nature::Symptom, Duration::ZERO, found, "resident")
    })
}
