//! Findings in the samples: hot code, stalls, and time in the allocator, in page faults and in locks.

use rustc_hash::FxHashMap;
use stallscope_recording::{StackId, ThreadId, Unit};

use super::{Nature, Ranked, finding, for_function, time_of};
use crate::hot::HotFunction;
use crate::lines::{HotLine, lines};
use crate::site::own_site;
use crate::words::{number, percent};
use crate::{Amount, FunctionId, Profile, stack_table, timeline, topdown};

/// A function or a line with this much of the samples is where to start.
const DOMINANT_SHARE: f64 = 0.2;
const OVERHEAD_SHARE: f64 = 0.1;
/// With fewer samples, a share says nothing.
const MIN_SAMPLES: u64 = 10;
/// A kind of stall is worth attention from this share of a function's slots on. Most code loses a third to the back end.
const STALLS: [(&str, f64); 3] =
    [("front-end bound", 0.3), ("bad speculation", 0.2), ("back-end bound", 0.5)];

/// Work that a program causes, but does not ask for.
struct Overhead {
    kind: &'static str,
    what: &'static str,
    /// The functions in which it begins. A last `*` matches anything.
    entries: &'static [&'static str],
    advice: &'static str,
}

/// The last of [`OVERHEADS`]. Programs ask for that work, so it takes more to matter, and any other within it comes first.
const SYSTEM_CALLS: usize = 3;

const OVERHEADS: [Overhead; 4] = [
    Overhead {
        kind: "allocator",
        what: "the allocator",
        entries: &[
            "malloc",
            "free",
            "calloc",
            "realloc",
            "cfree",
            "aligned_alloc",
            "posix_memalign",
            "__libc_malloc",
            "__libc_free",
            "__libc_calloc",
            "__libc_realloc",
            "_int_malloc",
            "_int_free",
            "operator new*",
            "operator delete*",
            "__rust_alloc*",
            "__rust_dealloc",
            "__rust_realloc",
            "__rdl_*",
            "je_*",
            "_rjem_*",
            "tc_malloc*",
            "tc_free*",
            "tcmalloc::*",
            "mi_malloc*",
            "mi_free*",
            "runtime.mallocgc*",
            "_PyObject_Malloc",
            "_PyObject_Free",
            "PyObject_Malloc",
            "PyObject_Free",
        ],
        advice: "Allocate less often: reuse buffers, reserve capacity, or use an arena.",
    },
    Overhead {
        kind: "page-faults",
        what: "page faults",
        entries: &[
            "asm_exc_page_fault",
            "exc_page_fault",
            "do_page_fault",
            "do_mem_abort",
            "handle_mm_fault",
        ],
        advice: "Keep memory mapped instead of giving it back, fault it in ahead with MAP_POPULATE, or use huge pages.",
    },
    Overhead { kind: "locks", what: "locks", entries: LOCKS, advice: LOCK_ADVICE },
    Overhead {
        kind: "system-calls",
        what: "system calls",
        entries: &["do_syscall_64", "el0_svc_common*", "invoke_syscall*"],
        advice: "Make fewer and larger calls: buffer, batch, or use io_uring.",
    },
];

pub(super) const LOCK_ADVICE: &str = "Hold the lock for less, split it, or give each thread its own data.";

const LOCKS: &[&str] = &[
    "pthread_mutex_*",
    "__pthread_mutex_*",
    "___pthread_mutex_*",
    "pthread_spin_*",
    "pthread_rwlock_*",
    "__pthread_rwlock_*",
    "___pthread_rwlock_*",
    "__lll_lock_*",
    "__GI___lll_lock_*",
    "std::sys::sync::mutex::*",
    "std::sys::sync::rwlock::*",
    "parking_lot::raw_*",
    "absl::Mutex::*",
    "sync.(*Mutex).lockSlow",
    "internal/sync.(*Mutex).lockSlow",
    "native_queued_spin_lock_slowpath",
    "queued_spin_lock_slowpath",
    "__pv_queued_spin_lock_slowpath",
    "osq_lock",
];

fn is_among(entries: &[&str], name: &str) -> bool {
    let name = name.trim_start_matches('<');
    entries
        .iter()
        .any(|entry| entry.strip_suffix('*').map_or(name == *entry, |start| name.starts_with(start)))
}

pub(super) fn is_lock(name: &str) -> bool {
    is_among(LOCKS, name)
}

pub(super) fn findings<'a>(
    profile: &Profile<'a>,
    functions: &[HotFunction],
    own: &[HotLine<'a>],
) -> Vec<Ranked<'a>> {
    // Where waits are among the samples, a function's share is no measure of its work.
    let is_work = !timeline::has_waits(profile);
    let dominant = functions.iter().take_while(|row| is_work && profile.share(row.own) >= DOMINANT_SHARE);
    let mut all: Vec<Ranked<'a>> = dominant
        .filter(|row| row.own.samples >= MIN_SAMPLES && !is_idle(profile, row))
        .filter_map(|row| hot_function(profile, row, own))
        .collect();
    all.extend((is_work && all.is_empty()).then(|| hot_line(profile)).flatten());
    all.into_iter().chain(stall(profile, own)).chain(overheads(profile)).collect()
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
    let (advice, view) = match (function.is_kernel, profile.event.has_stacks) {
        (false, has_stacks) if line.is_some() || !has_stacks => {
            ("Make it do less, or call it less often.", for_function("asm", pattern))
        }
        (_, true) => {
            ("See who calls it, and whether they need to so often.", for_function("callers", pattern))
        }
        (_, false) => ("Record with stacks, to see who calls it.", "hot".to_owned()),
    };
    let found = finding(
        "hot-function",
        format!("{} of the samples are in {}.", percent(share), function.name),
        evidence,
        advice,
    );
    let ranked = Ranked::new(Nature::Symptom, time_of(profile, share), found, &view);
    Some(Ranked { function: Some(function.name.clone()), line: line.and_then(|line| line.place), ..ranked })
}

/// A line can be hot although no function is, when it is inlined into many.
fn hot_line<'a>(profile: &Profile<'a>) -> Option<Ranked<'a>> {
    let row = lines(profile).into_iter().find(|row| row.place.is_some_and(|place| place.line > 0))?;
    let (name, share) = (
        &profile.functions[row.function].name,
        Some(profile.share(row.own)).filter(|share| *share >= DOMINANT_SHARE)?,
    );
    let title = format!("{} of the samples are on one line of {name}.", percent(share));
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
        losses.max_by(|a, b| a.3.total_cmp(&b.3)).filter(|worst| worst.3 >= OVERHEAD_SHARE / 2.0)?;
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

fn overheads<'a>(profile: &Profile<'a>) -> Vec<Ranked<'a>> {
    let classes = profile.functions.table().map(|function| {
        OVERHEADS.iter().position(|overhead| is_among(overhead.entries, function.plain_name()))
    });
    // For each stack, its outermost overhead, with the function of that and the stack that called it. So a
    // lock within the allocator counts for the allocator.
    type Entry = (usize, FunctionId, StackId);
    let outermost = stack_table::inherit::<Option<Entry>>(profile.recording, |id, stack, outer| {
        let (caller, outer) = (stack_table::caller_of(stack), outer.flatten());
        let own = || {
            profile.functions.levels(stack.frame).iter().rev().find_map(|level| {
                Some((
                    classes[level.function]?,
                    level.function,
                    caller.filter(|_| !level.inlined).unwrap_or(id),
                ))
            })
        };
        outer.filter(|(class, ..)| *class != SYSTEM_CALLS).or_else(own).or(outer)
    });
    let mut by_caller: [FxHashMap<(FunctionId, StackId), Amount>; OVERHEADS.len()] = Default::default();
    for (stack, amount) in &profile.stacks {
        outermost[*stack].inspect(|&(class, entry, caller)| {
            *by_caller[class].entry((entry, caller)).or_default() += *amount
        });
    }
    let judge = |(overhead, callers): (&Overhead, FxHashMap<(FunctionId, StackId), Amount>)| {
        let total: Amount = callers.values().copied().sum();
        let (nature, least) = if overhead.kind == OVERHEADS[SYSTEM_CALLS].kind {
            (Nature::Symptom, 3.0 * OVERHEAD_SHARE)
        } else {
            (Nature::Cause, OVERHEAD_SHARE)
        };
        let share =
            Some(profile.share(total)).filter(|share| *share >= least && total.samples >= MIN_SAMPLES)?;
        let (mut sites, mut entries) = (FxHashMap::<_, Amount>::default(), FxHashMap::<_, Amount>::default());
        for ((entry, caller), amount) in callers {
            *sites.entry(own_site(profile, caller).0).or_default() += amount;
            *entries.entry(entry).or_default() += amount;
        }
        let (site, from_site) =
            sites.into_iter().min_by_key(|(site, amount)| (amount.descending(), *site))?;
        let entry = &profile.functions
            [entries.into_iter().min_by_key(|(entry, amount)| (amount.descending(), *entry))?.0];
        let caller = profile
            .event
            .has_stacks
            .then(|| format!(" {} of them come from one place.", percent(from_site.share_of(total))));
        let evidence = format!(
            "{} of {} samples are in or under {} and its like.{}",
            number(total.samples),
            number(profile.total.samples),
            entry.plain_name(),
            caller.unwrap_or_default()
        );
        let found = finding(
            overhead.kind,
            format!("{} of the samples are in {}.", percent(share), overhead.what),
            evidence,
            overhead.advice,
        );
        Some(
            Ranked::new(
                nature,
                time_of(profile, share),
                found,
                &if profile.event.has_stacks {
                    for_function("callers", entry.plain_name())
                } else {
                    "hot".to_owned()
                },
            )
            .at(profile, site),
        )
    };
    OVERHEADS.iter().zip(by_caller).filter_map(judge).collect()
}
