//! The view of waits for a CPU.

use std::io;
use std::time::Duration;

use stallscope_analyze::sched::{Account, Verdict, Victim};
use stallscope_recording::{Grain, Party};

use super::grid::{Cell, Grid, Kind};
use super::{BAD, BOLD, DIM, GOOD, Page, brief, number, percent, seconds};
use crate::container::short_name;

const EXPLAINED: usize = 3;
const CULPRITS: usize = 5;
/// Smaller parts of a victim's waits are not listed.
const MIN_SHARE: f64 = 0.005;

impl Page<'_> {
    /// `sched`. Without `is_explained` there is only the table.
    pub fn sched(&mut self, title: &str, account: &Account, is_explained: bool) -> io::Result<()> {
        let source = account.source.map(|source| format!(", from {}", source.code())).unwrap_or_default();
        self.sentence(&format!("{title}: waits for a CPU in {}{source}", seconds(account.duration)))?;
        account
            .warnings()
            .iter()
            .filter(|_| is_explained || account.lost > 0)
            .try_for_each(|warning| self.warning(warning))?;
        let victims = account.victims();
        if victims.is_empty() {
            return self.sentence("No wait ended in that time.");
        }
        self.blank()?;
        self.victims(account.grain, &victims)?;
        if !is_explained {
            return self.blank();
        }
        let judged: Vec<&Victim> = victims
            .iter()
            .filter(|victim| victim.verdict.is_some())
            .take(self.rows.map_or(usize::MAX, |_| EXPLAINED))
            .collect();
        judged.iter().try_for_each(|victim| self.verdict(account, victim))?;
        if judged.is_empty() && victims[0].spread.is_some() {
            writeln!(self.out, "\n{GOOD}Nobody was held up to speak of.{GOOD:#}")?;
        }
        let shown = judged.first().copied().unwrap_or(&victims[0]);
        let Some(spread) = &shown.spread else { return Ok(()) };
        self.blank()?;
        self.paragraph("Waits of ", BOLD, &self.party(&shown.party))?;
        self.histogram("Waits", &spread.buckets)
    }

    fn cgroup(&self, party: &Party) -> String {
        let path = String::from_utf8_lossy(&party.cgroup);
        if self.width.is_some() { short_name(&path) } else { path.into_owned() }
    }

    fn task(party: &Party) -> Option<String> {
        party.thread.as_ref().or(party.process.as_ref()).map(|task| format!("{} ({})", task.name, task.tid))
    }

    fn party(&self, party: &Party) -> String {
        Self::task(party)
            .map_or_else(|| self.cgroup(party), |task| format!("{task} in {}", self.cgroup(party)))
    }

    fn victims(&mut self, grain: Grain, victims: &[Victim]) -> io::Result<()> {
        let task = match grain {
            Grain::Cgroup => None,
            Grain::Process => Some("Process"),
            Grain::Thread => Some("Thread"),
        };
        let numbers = ["Waits", "Total", "p50", "p99", "Max", "Cause"].map(|title| (title, Kind::Number));
        let mut grid = Grid::new(
            numbers.into_iter().chain(task.map(|title| (title, Kind::Name))).chain([("Cgroup", Kind::Path)]),
        );
        let (shown, rest) = self.fitting(victims);
        for victim in shown {
            let spread = victim
                .spread
                .as_ref()
                .map_or(["-"; 3].map(String::from), |spread| [spread.p50, spread.p99, spread.max].map(brief));
            let cause = victim.verdict.map_or("-", |(verdict, _)| verdict.code()).to_owned();
            let names = task
                .map(|_| Self::task(&victim.party).unwrap_or_default())
                .into_iter()
                .chain([self.cgroup(&victim.party)]);
            grid.row(
                [number(victim.count), brief(victim.total)]
                    .into_iter()
                    .chain(spread)
                    .chain([cause])
                    .chain(names)
                    .map(Cell::from),
            );
        }
        grid.write(self)?;
        self.omitted(rest.len(), "rows")
    }

    fn verdict(&mut self, account: &Account, victim: &Victim) -> io::Result<()> {
        let Some((verdict, time)) = victim.verdict else { return Ok(()) };
        let share = |time: Duration| time.div_duration_f64(victim.total).min(1.0);
        let (label, cause, fix) = match verdict {
            Verdict::Neighbour => (
                "Neighbour: ",
                "behind others",
                "Raise its CPU weight, limit or move the neighbour, or give the two different CPUs.",
            ),
            Verdict::OwnThreads if victim.party.process.is_none() => (
                "Own threads: ",
                "behind its own threads",
                "Run fewer threads at once, or let it use more CPUs. They may be of several processes, which `--by process` tells apart.",
            ),
            Verdict::OwnThreads => (
                "Own threads: ",
                "behind its own threads",
                "Run fewer threads at once, or let it use more CPUs.",
            ),
            Verdict::Quota => (
                "Quota: ",
                "throttled by its CPU quota",
                "Raise the limit of its cgroup or of one above (cpu.max, or cpu.cfs_quota_us in v1), allow a burst, or run fewer threads.",
            ),
        };
        self.blank()?;
        self.paragraph(
            label,
            BAD.bold(),
            &format!(
                "{} waited {}, {} of that {cause}.",
                self.party(&victim.party),
                brief(victim.total),
                percent(share(time))
            ),
        )?;
        let mut parts: Vec<(Duration, String)> = victim
            .culprits
            .iter()
            .take(self.rows.map_or(usize::MAX, |_| CULPRITS))
            .map(|culprit| {
                (
                    culprit.time,
                    format!(
                        "{}{}",
                        self.party(&culprit.party),
                        if culprit.is_own { ", its own" } else { "" }
                    ),
                )
            })
            .collect();
        let more = &victim.culprits[parts.len()..];
        parts.extend(
            [
                (
                    victim.throttled,
                    if account.is_throttling_estimated { "throttled (estimated)" } else { "throttled" },
                ),
                (victim.idle, "an idle CPU waking up"),
                (victim.unattributed, "not known"),
            ]
            .map(|(time, what)| (time, format!("[{what}]"))),
        );
        parts.push((more.iter().map(|culprit| culprit.time).sum(), format!("[{} more]", more.len())));
        parts.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        let mut grid = Grid::new([("Share", Kind::Number), ("Time", Kind::Number), ("Behind", Kind::Name)]);
        parts
            .into_iter()
            .filter(|(time, _)| share(*time) >= MIN_SHARE)
            .for_each(|(time, what)| grid.row([percent(share(time)), brief(time), what].map(Cell::from)));
        grid.write(self)?;
        self.paragraph("Fix: ", DIM, fix)
    }
}
