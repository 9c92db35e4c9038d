//! The top-down view.

use std::io;

use stallscope_analyze::Profile;
use stallscope_analyze::topdown::{Analysis, Shares, Topdown};

use super::grid::{Cell, Grid, Kind};
use super::{BOLD, DIM, Page, percent, shorten};
use crate::printable;

const BAR_WIDTH: usize = 20;
/// Letters, so that the bar can be read without colour.
const BAR_LETTERS: [&str; 4] = ["F", "S", "R", "B"];
/// So many functions get their level 2 and advice.
const DETAILED: usize = 3;

fn bar(shares: &Shares) -> String {
    let (mut bar, mut covered) = (String::new(), 0.0);
    for (letter, share) in BAR_LETTERS.into_iter().zip(shares.level_1()) {
        covered += share.unwrap_or(0.0);
        let end = ((covered * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
        bar += &letter.repeat(end.saturating_sub(bar.len()));
    }
    format!("{bar:.<BAR_WIDTH$}")
}

fn decimal(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.2}"))
}

impl Page<'_> {
    /// `report -t topdown`
    pub fn topdown(&mut self, profile: &Profile<'_>, topdown: &Topdown) -> io::Result<()> {
        self.header(profile)?;
        topdown.dead_counters.iter().try_for_each(|warning| self.warning(warning))?;
        let has_shares = topdown.total.shares.level_1() != [None; 4];
        let titles: &[&str] = if has_shares {
            &["Front", "Spec", "Retire", "Back", "Slots"]
        } else {
            &["Cache MPKI", "Branch MPKI"]
        };
        let columns = ["Self", "IPC"].iter().chain(titles).map(|title| (*title, Kind::Number));
        let mut grid = Grid::new(columns.chain([("Function", Kind::Function)]));
        let mut add = |share: f64, analysis: &Analysis, name: Cell| {
            let shares = analysis
                .shares
                .level_1()
                .map(|share| share.map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share)));
            let cells = match has_shares {
                true => shares.into_iter().chain([bar(&analysis.shares)]).collect(),
                false => vec![decimal(analysis.cache_mpki), decimal(analysis.branch_mpki)],
            };
            grid.row(
                [percent(share), decimal(analysis.ipc)]
                    .into_iter()
                    .chain(cells)
                    .map(Cell::from)
                    .chain([name]),
            );
        };
        let is_complete = self.rows.is_none();
        self.rows = self.rows.map(|rows| rows.div_ceil(2));
        let (shown, rest) = self.fitting(&topdown.functions);
        add(1.0, &topdown.total, "[all]".into());
        for row in shown {
            let name = Cell {
                suffix: if row.few_samples { " ?" } else { "" },
                ..Cell::from(&profile.functions[row.function].name)
            };
            add(profile.share(row.own), &row.analysis, name);
        }
        grid.write(self)?;
        self.omitted(rest.len(), "functions")?;
        let trusted = shown.iter().filter(|row| !row.few_samples && has_shares);
        for row in trusted.take(if is_complete { usize::MAX } else { DETAILED }) {
            let name = shorten::function(
                &printable(&profile.functions[row.function].name),
                self.width.unwrap_or(usize::MAX),
            );
            writeln!(self.out, "\n{BOLD}{name}{BOLD:#}")?;
            self.details(&row.analysis)?;
        }
        self.blank()?;
        let legend = match has_shares {
            true => "F front-end bound, S bad speculation, R retiring, B back-end bound",
            false => "the four shares were not measured. MPKI is misses in a thousand instructions",
        };
        self.paragraph(
            "Model: ",
            DIM,
            &format!("{}; {legend}; - unavailable; ? too few samples to trust.", topdown.model),
        )
    }

    /// Level 2 and the advice.
    pub(super) fn details(&mut self, analysis: &Analysis) -> io::Result<()> {
        let parts: Vec<String> = analysis
            .shares
            .level_2
            .iter()
            .map(|(name, share)| format!("{} {:.0}%", name.replace('_', " "), 100.0 * share))
            .collect();
        if !parts.is_empty() {
            self.paragraph("  ", DIM, &parts.join(", "))?;
        }
        analysis.advice().map_or(Ok(()), |advice| self.paragraph("  ", DIM, advice))
    }
}
