//! The flat views: functions, lines, and perf's table.

use std::io;

use stallscope_analyze::counters::Columns;
use stallscope_analyze::hot::HotFunction;
use stallscope_analyze::lines::{HotLine, SourceLine};
use stallscope_analyze::table::{self, Column};
use stallscope_analyze::{Amount, Profile};

use super::grid::{Cell, Grid, Kind};
use super::{Page, number, percent};

fn place(place: Option<SourceLine<'_>>) -> Cell {
    place.map_or("[no line information]".to_owned(), |place| format!("{}:{}", place.file, place.line)).into()
}

impl Page<'_> {
    /// `report -t hot`
    pub fn hot(&mut self, profile: &Profile<'_>, rows: &[HotFunction], columns: &Columns) -> io::Result<()> {
        self.header_of_functions(profile)?;
        let (shown, rest) = self.fitting(rows);
        self.functions(profile, shown, Some(columns))?;
        self.omitted(rest.len(), "functions")
    }

    pub(super) fn functions(
        &mut self,
        profile: &Profile<'_>,
        rows: &[HotFunction],
        columns: Option<&Columns>,
    ) -> io::Result<()> {
        let counters = || {
            columns.into_iter().flat_map(|columns| columns.events.iter().map(move |event| (columns, *event)))
        };
        let names = counters().map(|(_, (id, _))| profile.recording.events[id].name.as_str());
        let numbers =
            ["Self", "Total", "Samples"].into_iter().chain(names).map(|title| (title, Kind::Number));
        let mut grid = Grid::new(numbers.chain([("Function", Kind::Function), ("Module", Kind::Name)]));
        for row in rows {
            let function = &profile.functions[row.function];
            let total =
                if profile.event.has_stacks { percent(profile.share(row.total)) } else { "-".to_owned() };
            let counted = counters().map(|(columns, (id, all))| {
                let growth = columns.charges[row.function].get(&id).map_or(0, |charge| charge.growth);
                if all == 0 { "0".to_owned() } else { percent(growth as f64 / all as f64) }
            });
            let numbers =
                [percent(profile.share(row.own)), total, number(row.own.samples)].into_iter().chain(counted);
            grid.row(numbers.map(Cell::from).chain([&function.name, &function.module].map(Cell::from)));
        }
        grid.write(self)
    }

    /// `report -t lines`
    pub fn lines(&mut self, profile: &Profile<'_>, rows: &[HotLine<'_>]) -> io::Result<()> {
        self.header_of_functions(profile)?;
        let (shown, rest) = self.fitting(rows);
        let mut grid = Grid::new([
            ("Self", Kind::Number),
            ("Samples", Kind::Number),
            ("Line", Kind::Path),
            ("Function", Kind::Function),
        ]);
        for row in shown {
            let (share, samples) = (percent(profile.share(row.own)), number(row.own.samples));
            grid.row([
                share.into(),
                samples.into(),
                place(row.place),
                Cell::from(&profile.functions[row.function].name),
            ]);
        }
        grid.write(self)?;
        self.omitted(rest.len(), "lines")
    }

    /// `report --sort`
    pub fn table(
        &mut self,
        profile: &Profile<'_>,
        columns: &[Column],
        rows: &[(Vec<table::Cell<'_>>, Amount)],
    ) -> io::Result<()> {
        self.header_of_functions(profile)?;
        let titles = columns.iter().map(|column| match column {
            Column::Command => ("Command", Kind::Name),
            Column::Process => ("Pid:Command", Kind::Name),
            Column::Thread => ("Tid:Command", Kind::Name),
            Column::Module => ("Shared Object", Kind::Name),
            Column::Function => ("Symbol", Kind::Function),
            Column::Line => ("Source:Line", Kind::Path),
        });
        let mut grid =
            Grid::new([("Overhead", Kind::Number), ("Samples", Kind::Number)].into_iter().chain(titles));
        let (shown, rest) = self.fitting(rows);
        for (cells, amount) in shown {
            let cells = cells.iter().map(|cell| match *cell {
                table::Cell::Name(name) => name.into(),
                table::Cell::Task(number, name, _) => format!("{}:{name}", number.cast_signed()).into(),
                table::Cell::Line(line) => place(line),
                table::Cell::Function(id) => {
                    let function = &profile.functions[id];
                    Cell {
                        prefix: if function.is_kernel { "[k] " } else { "[.] " }.to_owned(),
                        ..Cell::from(&function.name)
                    }
                }
            });
            let numbers = [format!("{:.2}%", 100.0 * profile.share(*amount)), amount.samples.to_string()];
            grid.row(numbers.map(Cell::from).into_iter().chain(cells));
        }
        grid.write(self)?;
        self.omitted(rest.len(), "rows")
    }
}
