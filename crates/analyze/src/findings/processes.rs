//! The finding about the steps of a build or a script that decided its wall time.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Nature, Precedence, Ranked, finding};
use crate::processes::{ProcessRow, ProcessTree};
use crate::words::{brief, percent};
use crate::{Profile, SaturatingSum};

/// A step matters from this part of the wall time. With more than the other it is the program, and no step.
const STEP_SHARE: f64 = 0.15;
const WHOLE_SHARE: f64 = 0.9;
/// A process is far heavier than its like from so many times their median, if there are so many.
const HEAVY_FACTOR: u32 = 3;
const FEWEST_ALIKE: usize = 3;
/// Below so many busy CPUs nothing works; below this part of the most that were busy, most of the work has run out.
const IDLE_CPUS: f64 = 0.3;
const ALONE_PART: f64 = 0.7;
const BINS: u32 = 20;
const MAX_STEPS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// It took so many times as long as the median of its name.
    Heavy(f64),
    Idle,
    Alone,
    /// None of those. It is named only beside a shorter step that has one of them.
    Long,
}

/// How many CPUs `rows` kept busy between two moments, if each used its time evenly.
fn busy_cpus(rows: &[&ProcessRow], from: Duration, to: Duration) -> f64 {
    let within = |row: &&ProcessRow| {
        let overlap = row.end().min(to).saturating_sub(row.start.max(from));
        if overlap.is_zero() { 0.0 } else { row.cpu.as_secs_f64() * overlap.div_duration_f64(row.wall) }
    };
    rows.iter().map(within).sum::<f64>() / (to - from).as_secs_f64()
}

pub(super) fn findings<'a>(profile: &Profile<'a>, tree: &ProcessTree) -> Option<Ranked<'a>> {
    let command =
        tree.rows.iter().filter(|row| row.depth == 0 && row.life.end.is_some()).max_by_key(|row| row.wall)?;
    let is_whole = !profile.selection.chooses_threads && !profile.chooses_time();
    let rows: Vec<&ProcessRow> = tree.rows.iter().filter(|row| is_whole && row.run == command.run).collect();
    let bin = command.wall / BINS;
    let most_busy = (0..BINS)
        .map(|index| busy_cpus(&rows, command.start + bin * index, command.start + bin * (index + 1)))
        .fold(0.0, f64::max);
    let share = |row: &ProcessRow| row.critical.div_duration_f64(command.wall);
    let judge = |row: &&'_ ProcessRow| {
        let mut alike: Vec<Duration> =
            rows.iter().filter(|other| other.life.name == row.life.name).map(|other| other.wall).collect();
        alike.sort_unstable();
        let (median, busy) = (alike[(alike.len() - 1) / 2], busy_cpus(&rows, row.start, row.end()));
        let fault = match busy {
            // `sleep` counts even in a script that never uses a CPU, because the findings about waits take it for idle.
            ..IDLE_CPUS if row.life.name == "sleep" => Fault::Idle,
            ..IDLE_CPUS if share(row) < WHOLE_SHARE && most_busy > 2.0 * IDLE_CPUS => Fault::Idle,
            _ if alike.len() >= FEWEST_ALIKE && row.wall / HEAVY_FACTOR >= median => {
                Fault::Heavy(row.wall.div_duration_f64(median))
            }
            _ if share(row) < WHOLE_SHARE && most_busy > 1.0 + IDLE_CPUS && busy < ALONE_PART * most_busy => {
                Fault::Alone
            }
            _ => Fault::Long,
        };
        (fault, busy)
    };
    let long = rows.iter().filter(|row| row.depth > 0 && share(row) >= STEP_SHARE);
    let (mut steps, others): (Vec<_>, Vec<_>) =
        long.map(|row| (*row, judge(row))).partition(|(_, (fault, _))| *fault != Fault::Long);
    let shortest = steps.iter().map(|(row, _)| row.critical).min()?;
    let is_first = steps.iter().map(|(row, _)| row.critical).saturating_sum() >= command.wall / 3;
    // The first finding names no step while a longer one goes without mention.
    steps.extend(others.into_iter().filter(|(row, _)| is_first && row.critical > shortest));
    steps.sort_by_key(|(row, _)| Reverse(row.critical));
    steps.truncate(MAX_STEPS);
    let stake = steps.iter().map(|(row, _)| row.critical).saturating_sum();

    let name = |row: &ProcessRow| match row.subject {
        Some(_) => format!("`{}`", row.title()),
        None => format!("{} (pid {})", row.life.name, row.life.pid),
    };
    let names: Vec<String> = steps.iter().map(|(row, _)| name(row)).collect();
    let title = format!(
        "{} of the wall time was spent waiting for {}.",
        percent(stake.div_duration_f64(command.wall)),
        names.join(" and ")
    );
    let explain = |&(row, (fault, busy)): &(&ProcessRow, (Fault, f64))| {
        let how = match fault {
            Fault::Heavy(factor) => {
                format!("{factor:.0} times the median of its name, with {busy:.1} CPUs busy")
            }
            Fault::Idle => format!("as a serial step that left the CPUs idle ({busy:.1} busy)"),
            Fault::Alone => format!("as a serial step, with {busy:.1} CPUs busy"),
            Fault::Long => format!("with {busy:.1} CPUs busy"),
        };
        format!("{} took {} from {:.2} s, {how}.", name(row), brief(row.wall), row.start.as_secs_f64())
    };
    let mut evidence: Vec<String> = steps.iter().map(explain).collect();
    evidence.push(format!("All of it took {}, with up to {most_busy:.1} CPUs busy.", brief(command.wall)));
    let has = |wanted: fn(Fault) -> bool| steps.iter().any(|(_, (fault, _))| wanted(*fault));
    let advice = [
        (
            has(|fault| matches!(fault, Fault::Heavy(_) | Fault::Long)),
            "Split the heavy step, or start it first.",
        ),
        (
            has(|fault| matches!(fault, Fault::Idle | Fault::Alone)),
            "Let other work run beside the serial step, or shorten that.",
        ),
        (
            steps.iter().any(|(row, _)| row.life.arguments.is_none()),
            "Record with --arguments to see what each process worked on.",
        ),
    ];
    let advice: Vec<&str> =
        advice.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    let found = finding("critical-path", title, evidence.join(" "), &advice.join(" "));
    let precedence = if is_first { Precedence::First } else { Precedence::ByStake };
    Some(Ranked { precedence, ..Ranked::new(Nature::Cause, stake, found, "processes") })
}
