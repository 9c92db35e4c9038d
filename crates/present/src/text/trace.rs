//! The trace view.

use std::io;

use stallscope_analyze::Profile;
use stallscope_analyze::trace::{Function, Sums, Trace, TracedPass};
use stallscope_types::ProbeMethod;

use super::grid::{Cell, Grid, Kind};
use super::header::describe;
use super::histogram::sparkline;
use super::{BOLD, DIM, Page, brief, counted, number, seconds, shorten};
use crate::printable;

/// With more functions than this, each histogram is one line.
const MOST_FULL_HISTOGRAMS: usize = 2;
const SLOWEST_SHOWN: usize = 5;

fn sum_cells(sums: Sums) -> [Cell; 4] {
    let time = |time| if sums.calls > sums.unfinished { brief(time) } else { "-".to_owned() };
    [number(sums.calls), number(sums.unfinished), time(sums.total), time(sums.own)].map(Cell::from)
}

/// The threads in which a function had its turn, by name if there is only one.
/// On a narrower page, modules beside the turns would leave little of the names.
const ROOM_FOR_MODULES: usize = 130;

fn threads(function: &Function<'_>) -> String {
    match &function.threads[..] {
        [] => "all threads".to_owned(),
        [(thread, _)] => format!("tid {}", thread.tid),
        several => counted(several.len() as u64, "thread"),
    }
}

fn name_with_turn(function: &Function<'_>) -> String {
    match function.threads.is_empty() {
        true => function.traced.name.clone(),
        false => format!("{} ({} in {})", function.traced.name, brief(function.watched), threads(function)),
    }
}

fn numbers<const N: usize>(titles: [&'static str; N]) -> impl Iterator<Item = (&'static str, Kind)> {
    titles.into_iter().map(|title| (title, Kind::Number))
}

impl Page<'_> {
    /// `report -t trace`
    pub fn trace(&mut self, profile: &Profile<'_>, trace: &Trace<'_>) -> io::Result<()> {
        profile.noted_warnings().try_for_each(|warning| self.warning(&warning))?;
        trace.passes.iter().try_for_each(|pass| self.trace_header(pass))?;
        let (called, quiet) =
            trace.functions.split_at(trace.functions.partition_point(|function| function.sums.calls > 0));
        if !called.is_empty() {
            self.traced_functions(called)?;
            self.histograms(called)?;
        }
        if trace.tree.iter().any(|node| node.depth > 0) {
            self.heading("Call tree")?;
            let mut grid = Grid::new(
                numbers(["Calls", "Unfinished", "Total", "Self"])
                    .chain([("Function, above its callees", Kind::Function)]),
            );
            let (shown, rest) = self.fitting(&trace.tree);
            shown.iter().for_each(|node| {
                grid.row(sum_cells(node.sums).into_iter().chain([Cell {
                    prefix: "  ".repeat(node.depth.min(16)),
                    ..Cell::from(&node.traced.name)
                }]))
            });
            grid.write(self)?;
            self.omitted(rest.len(), "rows")?;
        }
        if !trace.slowest.is_empty() {
            self.heading("Slowest calls")?;
            let mut grid = Grid::new(
                numbers(["Duration", "At"]).chain([("Thread", Kind::Name), ("Function", Kind::Function)]),
            );
            for slow in trace.slowest.iter().take(self.rows.map_or(usize::MAX, |_| SLOWEST_SHOWN)) {
                let thread = format!("{} ({})", slow.thread.name, slow.thread.tid);
                grid.row(
                    [
                        brief(slow.duration),
                        format!("{:.6} s", slow.at.as_secs_f64()),
                        thread,
                        slow.traced.name.clone(),
                    ]
                    .map(Cell::from),
                );
            }
            grid.write(self)?;
        }
        if !quiet.is_empty() {
            let (shown, rest) = self.fitting(quiet);
            self.blank()?;
            self.paragraph(
                "No call began: ",
                BOLD,
                &shown.iter().map(name_with_turn).collect::<Vec<_>>().join(", "),
            )?;
            self.omitted(rest.len(), "functions")?;
        }
        self.skipped(trace)
    }

    fn trace_header(&mut self, traced: &TracedPass<'_>) -> io::Result<()> {
        let TracedPass { pass, setup } = traced;
        writeln!(
            self.out,
            "{BOLD}{}{BOLD:#}",
            shorten::middle(&printable(&describe(&pass.setup)), self.width.unwrap_or(usize::MAX))
        )?;
        let functions = setup.functions.values().iter().filter(|function| function.skipped.is_none()).count();
        self.sentence(&format!(
            "{} traced{} for {} with {}, {} lost. A hit costs up to {}{}.",
            counted(functions as u64, "function"),
            if pass.watches.turns.is_empty() { "" } else { " in turns" },
            seconds(pass.duration()),
            if setup.method == ProbeMethod::Breakpoint {
                "hardware breakpoints"
            } else {
                setup.method.code()
            },
            counted(setup.lost, "hit"),
            brief(std::time::Duration::from_nanos(setup.hit_ns)),
            traced
                .cost()
                .map(|cost| format!(", and all cost the target at most {}", brief(cost)))
                .unwrap_or_default(),
        ))?;
        traced.warnings().iter().try_for_each(|warning| self.warning(warning))
    }

    fn traced_functions(&mut self, functions: &[Function<'_>]) -> io::Result<()> {
        self.blank()?;
        let has_turns = functions.iter().any(|function| !function.threads.is_empty());
        let has_room = !has_turns || self.width.is_none_or(|width| width >= ROOM_FOR_MODULES);
        let has_modules =
            has_room && functions.iter().any(|function| function.traced.module != functions[0].traced.module);
        let mut grid = Grid::new(
            numbers(["Calls", "Unfinished", "Total", "Self", "p50", "p99", "Max"])
                .chain(numbers(["Watched", "In"]).filter(|_| has_turns))
                .chain([("Function", Kind::Function)])
                .chain(has_modules.then_some(("Module", Kind::Name))),
        );
        let (shown, rest) = self.fitting(functions);
        for function in shown {
            let spread =
                function.spread.as_ref().map(|spread| [spread.p50, spread.p99, spread.max].map(brief));
            let name = Cell {
                suffix: match (function.is_dominated, function.sums.interleaved > 0) {
                    (true, true) => " *~",
                    (true, false) => " *",
                    (false, true) => " ~",
                    (false, false) => "",
                },
                ..Cell::from(&function.traced.name)
            };
            grid.row(
                sum_cells(function.sums)
                    .into_iter()
                    .chain(spread.unwrap_or(["-"; 3].map(String::from)).map(Cell::from))
                    .chain(has_turns.then(|| Cell::from(brief(function.watched))))
                    .chain(has_turns.then(|| Cell::from(threads(function))))
                    .chain([name])
                    .chain(has_modules.then(|| Cell::from(&function.traced.module))),
            );
        }
        grid.write(self)?;
        self.omitted(rest.len(), "functions")?;
        if shown.iter().any(|function| function.is_dominated) {
            self.paragraph(
                "* ",
                DIM,
                "The cost of the hits themselves may be most of these durations. The counts are not affected.",
            )?;
        }
        if shown.iter().any(|function| function.sums.interleaved > 0) {
            self.paragraph(
                "~ ",
                DIM,
                "These calls interleave in one thread, as on coroutines. A duration includes the time for which the call was suspended, and Self and the tree may give time to the wrong one.",
            )?;
        }
        Ok(())
    }

    fn histograms(&mut self, functions: &[Function<'_>]) -> io::Result<()> {
        let spreads: Vec<_> = self
            .fitting(functions)
            .0
            .iter()
            .filter_map(|function| Some((&function.traced.name, &function.spread.as_ref()?.buckets)))
            .collect();
        if spreads.len() > MOST_FULL_HISTOGRAMS {
            self.heading("Durations, doubling from left to right; --function NAME shows one in full")?;
            let mut grid = Grid::new([
                ("From", Kind::Number),
                ("Calls", Kind::Name),
                ("To", Kind::Number),
                ("Function", Kind::Function),
            ]);
            for (name, buckets) in spreads {
                grid.row(
                    [
                        brief(buckets[0].from),
                        sparkline(buckets),
                        brief(buckets[buckets.len() - 1].to),
                        name.clone(),
                    ]
                    .map(Cell::from),
                );
            }
            return grid.write(self);
        }
        for (name, buckets) in spreads {
            self.heading(&format!(
                "Durations of {}",
                shorten::function(&printable(name), self.width.unwrap_or(usize::MAX).saturating_sub(13))
            ))?;
            self.histogram("Calls", buckets)?;
        }
        Ok(())
    }

    fn skipped(&mut self, trace: &Trace<'_>) -> io::Result<()> {
        let mut skipped = trace.skipped.clone();
        skipped.sort_by_key(|traced| &traced.skipped);
        for same in skipped.chunk_by(|a, b| a.skipped == b.skipped) {
            self.blank()?;
            self.paragraph("Not traced: ", BOLD, same[0].skipped.as_deref().unwrap_or_default())?;
            let mut grid = Grid::new([
                ("Calls a second", Kind::Number),
                ("Function", Kind::Function),
                ("Module", Kind::Name),
            ]);
            for traced in same {
                // A probe slows the calls that it counts.
                let rate = traced.rate.map_or("-".to_owned(), |rate| format!("≥ {}", number(rate)));
                grid.row([&rate, &traced.name, &traced.module].map(Cell::from));
            }
            grid.write(self)?;
        }
        Ok(())
    }
}
