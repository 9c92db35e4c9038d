//! Findings about hot code and its stalls.

use stallscope_recording::{StackId, ThreadId, Unit};

use super::overheads::{AFTER_INTERRUPTS, INTERPRETERS, MIN_SAMPLES, NOTABLE_SHARE, Overheads};
use super::{Nature, Ranked, finding, for_function, main_place, time_of};
use crate::authors::Author;
use crate::hot::HotFunction;
use crate::lines::{HotLine, lines};
use crate::name_list::is_among;
use crate::site::{is_users, own_site};
use crate::words::{number, percent};
use crate::{Amount, FunctionId, Profile, topdown};

/// A function or a line with this much of the samples is where to start.
const DOMINANT_SHARE: f64 = 0.2;
/// A function with this much of the time of a call into a library says all that the call would.
const MOST_OF_A_CALL: f64 = 0.9;
/// A kind of stall is worth attention from this share of a function's slots on. Most code loses a third to the back end.
const STALLS: [(&str, f64); 3] =
    [("front-end bound", 0.3), ("bad speculation", 0.2), ("back-end bound", 0.5)];

/// `overheads` are given if the event is time.
pub(super) fn findings<'a>(
    profile: &Profile<'a>,
    functions: &[HotFunction],
    own: &[HotLine<'a>],
    overheads: Option<&Overheads<'a>>,
) -> Vec<Ranked<'a>> {
    let dominant = functions.iter().take_while(|row| profile.share(row.own) >= DOMINANT_SHARE);
    let dominant: Vec<_> = dominant.filter(|row| row.own.samples >= MIN_SAMPLES).collect();
    let is_explained = |row: &HotFunction| {
        let explained =
            own_stacks(profile, row).filter(|(stack, _)| overheads.is_some_and(|it| it.explains(*stack)));
        explained.map(|(_, amount)| amount).sum::<Amount>().share_of(row.own) > 0.5
            || overheads.is_some() && is_among(AFTER_INTERRUPTS, profile.functions[row.function].plain_name())
    };
    let unexplained = dominant.iter().filter(|row| !is_idle(profile, row) && !is_explained(row));
    let mut all: Vec<Ranked<'a>> = unexplained.filter_map(|row| hot_function(profile, row, own)).collect();
    let adds_nothing = |new: &Ranked<'_>| {
        all.iter().any(|old| old.function == new.function && old.stake >= new.stake.mul_f64(MOST_OF_A_CALL))
    };
    let caller = hot_caller(profile, overheads).filter(|new| !adds_nothing(new));
    all.retain(|old| caller.as_ref().is_none_or(|new| old.function != new.function || old.stack.is_empty()));
    all.extend(caller);
    all.extend(dominant.is_empty().then(|| hot_line(profile)).flatten());
    all.into_iter().chain(stall(profile, own)).collect()
}

/// The stacks of the samples that were taken in a function.
fn own_stacks<'p>(
    profile: &'p Profile<'_>,
    row: &'p HotFunction,
) -> impl Iterator<Item = (StackId, Amount)> + 'p {
    profile.stacks.iter().copied().filter(|(stack, _)| {
        profile
            .functions
            .levels(profile.recording.stacks[*stack].frame)
            .iter()
            .any(|level| level.function == row.function)
    })
}

/// What the samples are of.
fn samples_of(profile: &Profile<'_>) -> String {
    match profile.event.unit {
        Unit::Count | Unit::Bytes => format!("{} events", profile.event.name),
        Unit::Nanoseconds | Unit::Cycles => "samples".to_owned(),
    }
}

/// Whether most of a function's samples are of a CPU that had nothing to do. Its task has the number zero.
fn is_idle(profile: &Profile<'_>, row: &HotFunction) -> bool {
    let recording = profile.recording;
    let is_idle_task = |thread: ThreadId| recording.threads[thread].tid.0 == 0;
    if !profile.functions[row.function].is_kernel || !profile.threads.iter().any(|(id, _)| is_idle_task(*id))
    {
        return false;
    }
    let mut idle = Amount::default();
    profile.for_each_amount(|thread, stack, amount| {
        if is_idle_task(thread) && profile.functions.holding(recording.stacks[stack].frame) == row.function {
            idle += amount;
        }
    });
    idle.share_of(row.own) > 0.5
}

fn hottest_line<'a>(lines: &[HotLine<'a>], function: FunctionId) -> Option<HotLine<'a>> {
    lines
        .iter()
        .find(|row| row.function == function && row.place.is_some_and(|place| place.line > 0))
        .copied()
}

fn hot_function<'a>(
    profile: &Profile<'a>,
    hottest: &HotFunction,
    lines: &[HotLine<'a>],
) -> Option<Ranked<'a>> {
    let (function, share) = (&profile.functions[hottest.function], profile.share(hottest.own));
    // Unnamed code is one function only where its bounds are known.
    if function.miss.is_some() && function.name.starts_with('[') {
        return None;
    }
    // A tracepoint has all of its samples in the function that fires it.
    if function.is_kernel && profile.event.unit == Unit::Count && hottest.own.samples == profile.total.samples
    {
        return None;
    }
    let line = hottest_line(lines, hottest.function);
    let on_line = line
        .map(|line| format!(" One line has {} of them.", percent(line.own.share_of(hottest.own))))
        .unwrap_or_default();
    let evidence = format!(
        "{} of {} samples were taken in its own code, in {}.{on_line}",
        number(hottest.own.samples),
        number(profile.total.samples),
        function.module
    );
    let pattern =
        if function.name.len() <= super::LONGEST_PATTERN { &function.name } else { function.plain_name() };
    let is_own = own_stacks(profile, hottest).next().is_some_and(|(stack, _)| is_users(profile, stack));
    let caller = (!is_own).then(|| main_place(profile, own_stacks(profile, hottest))).flatten();
    let caller = caller.filter(|place| place.site.function != hottest.function);
    let (advice, view) = match (function.is_kernel || caller.is_some(), profile.event.has_stacks) {
        (false, _) if function.language.is_managed() => {
            ("Make it do less, or call it less often.", for_function("lines", pattern))
        }
        (_, true)
            if caller.is_none_or(|it| !profile.functions[it.site.function].language.is_managed())
                && is_among(INTERPRETERS, &function.module) =>
        {
            (
                "That is the interpreter's own work, on behalf of the code that it runs: speed up that code.",
                for_function("callers", pattern),
            )
        }
        (false, has_stacks) if profile.event.unit == Unit::Count && (line.is_some() || !has_stacks) => {
            ("See which of its instructions cause them.", for_function("asm", pattern))
        }
        (false, has_stacks) if line.is_some() || !has_stacks => {
            ("Make it do less, or call it less often.", for_function("asm", pattern))
        }
        (_, true) => {
            ("See who calls it, and whether they need to so often.", for_function("callers", pattern))
        }
        (_, false) => ("Record with stacks, to see who calls it.", "hot".to_owned()),
    };
    let managed_caller =
        caller.map(|place| &profile.functions[place.site.function]).filter(|it| it.language.is_managed());
    let under = managed_caller
        .filter(|_| caller.is_some_and(|place| place.share > 0.5))
        .map(|it| format!(", under {}", it.name));
    let found = finding(
        "hot-function",
        format!(
            "{} of the {} are in {}{}.",
            percent(share),
            samples_of(profile),
            function.name,
            under.unwrap_or_default()
        ),
        evidence,
        advice,
    );
    let ranked = Ranked::new(Nature::Symptom, time_of(profile, share), found, &view);
    Some(match caller {
        Some(place) => ranked.in_stack(profile, place.site, place.stack),
        None => {
            Ranked { function: Some(function.name.clone()), line: line.and_then(|line| line.place), ..ranked }
        }
    })
}

/// Python and Java do much of their work in libraries, where no one function need be hot. This is the line of the user's
/// own that most of that comes from.
fn hot_caller<'a>(profile: &Profile<'a>, overheads: Option<&Overheads<'a>>) -> Option<Ranked<'a>> {
    profile.functions.table().values().iter().any(|function| function.language.is_managed()).then_some(())?;
    let in_libraries = || {
        profile.stacks.iter().copied().filter(|(stack, _)| {
            let (author, site) = own_site(profile, *stack);
            author == Author::User
                && profile.functions[site.function].language.is_managed()
                && !is_users(profile, *stack)
                && !overheads.is_some_and(|it| it.explains(*stack))
        })
    };
    let (place, all) =
        (main_place(profile, in_libraries())?, in_libraries().map(|(_, amount)| amount).sum::<Amount>());
    let (share, samples) =
        (profile.share(all) * place.share, (all.samples as f64 * place.share).round() as u64);
    (share >= DOMINANT_SHARE && samples >= MIN_SAMPLES).then_some(())?;
    let name = &profile.functions[place.site.function].name;
    let found = finding(
        "hot-function",
        format!("{} of the {} are in libraries that {name} calls.", percent(share), samples_of(profile)),
        format!(
            "About {} of {} samples come from one of its lines.",
            number(samples),
            number(profile.total.samples)
        ),
        "Make that call less often, or give it less to do.",
    );
    let ranked = Ranked::new(Nature::Symptom, time_of(profile, share), found, "tree");
    Some(ranked.in_stack(profile, place.site, place.stack))
}

/// A line can be hot although no function is, when it is inlined into many.
fn hot_line<'a>(profile: &Profile<'a>) -> Option<Ranked<'a>> {
    let row = lines(profile).into_iter().find(|row| row.place.is_some_and(|place| place.line > 0))?;
    let (name, share) = (
        &profile.functions[row.function].name,
        Some(profile.share(row.own))
            .filter(|share| *share >= DOMINANT_SHARE && row.own.samples >= MIN_SAMPLES)?,
    );
    let title = format!("{} of the {} are on one line of {name}.", percent(share), samples_of(profile));
    let evidence = format!(
        "{} of {} samples were taken on it, in the functions that it is inlined into.",
        number(row.own.samples),
        number(profile.total.samples)
    );
    let found = finding("hot-line", title, evidence, "Make it do less, or run it less often.");
    Some(Ranked {
        function: Some(name.clone()),
        line: row.place,
        ..Ranked::new(Nature::Symptom, time_of(profile, share), found, "lines")
    })
}

fn stall<'a>(profile: &Profile<'a>, lines: &[HotLine<'a>]) -> Option<Ranked<'a>> {
    let view = Some(profile)
        .filter(|profile| !profile.recording.cores.is_empty())
        .and_then(|profile| topdown::topdown(profile, false).ok())?;
    let losses = view.functions.iter().filter(|row| !row.few_samples).filter_map(|row| {
        let shares = [
            row.analysis.shares.frontend_bound,
            row.analysis.shares.bad_speculation,
            row.analysis.shares.backend_bound,
        ];
        let ((class, least), lost) = STALLS
            .into_iter()
            .zip(shares)
            .filter_map(|(stall, lost)| Some((stall, lost?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        (lost >= least).then_some((row, class, lost, lost * profile.share(row.own)))
    });
    let (row, class, lost, share) =
        losses.max_by(|a, b| a.3.total_cmp(&b.3)).filter(|worst| worst.3 >= NOTABLE_SHARE / 2.0)?;
    let name = &profile.functions[row.function].name;
    let ipc = row.analysis.ipc.map(|ipc| format!(", at {ipc:.2} instructions a cycle")).unwrap_or_default();
    let evidence =
        format!("It has {} of the samples{ipc}, on {}.", percent(profile.share(row.own)), view.model);
    let found =
        finding("stall", format!("{name} is {} {class}.", percent(lost)), evidence, row.analysis.advice()?);
    let line = hottest_line(lines, row.function).and_then(|line| line.place);
    Some(Ranked {
        function: Some(name.clone()),
        line,
        ..Ranked::new(Nature::Cause, time_of(profile, share), found, "topdown")
    })
}
