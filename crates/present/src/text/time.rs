//! The time view.

use std::io;
use std::time::Duration;

use stallscope_analyze::Profile;
use stallscope_analyze::time::{Blocking, ThreadTime, Time};

use super::grid::{Cell, Grid, Kind};
use super::{DIM, Page, brief, counted, percent, shorten};
use crate::printable;

const BAR_WIDTH: f64 = 20.0;
const STACKS_SHOWN: usize = 5;
const FRAMES_SHOWN: usize = 6;

/// On a CPU, waiting for one, and the rest.
fn bar(row: &ThreadTime<'_>) -> String {
    let cells =
        |time: Duration| (BAR_WIDTH * time.div_duration_f64(row.wall)).round().min(BAR_WIDTH) as usize;
    let (running, ready) =
        (cells(row.on_cpu), cells(row.on_cpu + row.stolen + row.runnable.unwrap_or_default()));
    [
        "█".repeat(running),
        "▒".repeat(ready.saturating_sub(running)),
        "·".repeat(BAR_WIDTH as usize - ready.max(running)),
    ]
    .concat()
}

impl Page<'_> {
    /// `report -t time`
    pub fn time(&mut self, profile: &Profile<'_>, time: &Time<'_>) -> io::Result<()> {
        self.header(profile)?;
        let has_steal = !time.steal.is_zero();
        let titles = ["Wall", "On CPU", "User", "Kernel", "Runnable", "Blocked"]
            .into_iter()
            .chain(has_steal.then_some("Stolen"));
        let mut grid = Grid::new(
            titles
                .map(|title| (title, Kind::Number))
                .chain([("█ CPU ▒ wait · block", Kind::Number), ("Thread", Kind::Name)]),
        );
        let (shown, rest) = self.fitting(&time.threads);
        for row in shown {
            let (user, kernel) = row.modes.unzip();
            let parts = [Some(row.on_cpu), user, kernel, row.runnable, Some(row.blocked)]
                .into_iter()
                .chain(has_steal.then_some(Some(row.stolen)));
            let shares = parts.map(|part| {
                part.filter(|_| !row.wall.is_zero())
                    .map_or("-".to_owned(), |part| percent(part.div_duration_f64(row.wall)))
            });
            let thread = format!("{} ({})", row.thread.name, row.thread.tid);
            grid.row(
                std::iter::once(brief(row.wall)).chain(shares).chain([bar(row), thread]).map(Cell::from),
            );
        }
        grid.write(self)?;
        self.omitted(rest.len(), "threads")?;
        if has_steal {
            self.paragraph("Steal: ", DIM, &format!("the hypervisor took {} from this machine's CPUs. Each thread's part is estimated from its time on one.", brief(time.steal)))?;
        }
        if time.is_estimated {
            self.paragraph("Estimate: ", DIM, "the kernel's accounts are coarser than this range, so at its ends the time on a CPU comes from the samples, and the rest is divided as around it.")?;
        }
        if time.unaccounted > 0 {
            self.paragraph(
                "Note: ",
                DIM,
                &format!(
                    "{} ended too soon to be accounted for.",
                    counted(time.unaccounted as u64, "more thread")
                ),
            )?;
        }
        match &time.blocking {
            Some(stacks) => self.blocking(profile, stacks),
            None => self.paragraph(
                "More: ",
                DIM,
                &format!("{} to see where threads block.", stallscope_analyze::for_blocked_stacks(profile)),
            ),
        }
    }

    fn blocking(&mut self, profile: &Profile<'_>, stacks: &[Blocking<'_>]) -> io::Result<()> {
        if stacks.is_empty() {
            return self.paragraph("Note: ", DIM, "no thread was seen blocked, so there are no stacks.");
        }
        self.heading("Where threads were blocked, innermost first")?;
        let (most_stacks, most_frames) =
            self.rows.map_or((usize::MAX, usize::MAX), |_| (STACKS_SHOWN, FRAMES_SHOWN));
        for stack in stacks.iter().take(most_stacks) {
            let functions = || stack.functions.iter().map(|id| &profile.functions[*id]);
            let wait = functions()
                .next()
                .filter(|function| function.is_kernel)
                .map(|function| format!(", in {}", function.name))
                .unwrap_or_default();
            writeln!(
                self.out,
                "{:>8}  {}",
                brief(stack.time),
                printable(&format!("{}{wait}", stack.thread))
            )?;
            let names =
                functions().filter(|function| !function.is_kernel).map(|function| function.name.clone());
            for name in names.chain(stack.cut.map(|reason| reason.label())).take(most_frames) {
                writeln!(
                    self.out,
                    "{:12}{}",
                    "",
                    shorten::function(
                        &printable(&name),
                        self.width.unwrap_or(usize::MAX).saturating_sub(12).max(20)
                    )
                )?;
            }
        }
        self.omitted(stacks.len().saturating_sub(most_stacks), "stacks")?;
        self.paragraph(
            "More: ",
            DIM,
            "stallscope report -t tree --wall shows time on and off a CPU together.",
        )
    }
}
