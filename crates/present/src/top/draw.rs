//! Laying the live view out on a terminal of any size.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Paragraph, RenderDirection, Sparkline, Table, Wrap};
use stallscope_analyze::top::{Gauge, History};
use stallscope_analyze::words::bytes;
use stallscope_types::Language;
use unicode_width::UnicodeWidthStr;

use super::{Order, Screen};
use crate::printable;
use crate::text::{number, percent, quantity, shorten};

const GRAPH_WIDTH: u16 = 19;
/// The table keeps this many rows before graphs get any.
const MIN_ROWS: u16 = 8;
const DEEPEST_INDENT: usize = 24;

/// Its title, its colour, a value as text, and the least that a full graph stands for.
fn describe(gauge: Gauge, value: f64) -> (&'static str, Color, String, f64) {
    match gauge {
        Gauge::Cpu => ("CPU", Color::Yellow, percent(value), 1.0),
        Gauge::RunQueue => ("Run queue", Color::Magenta, percent(value), 0.1),
        Gauge::Blocked => ("Blocked", Color::Red, percent(value), 0.1),
        Gauge::Faults => ("Faults/s", Color::Cyan, quantity(value.round()), 100.0),
        Gauge::Anonymous => ("RSS anon", Color::Green, bytes(value as u64), 1.0),
        Gauge::Files => ("RSS file", Color::Blue, bytes(value as u64), 1.0),
        Gauge::Gpu => ("GPU", Color::Green, percent(value), 1.0),
        Gauge::Ipc => ("IPC", Color::Blue, format!("{value:.2}"), 2.0),
        Gauge::Frontend => ("Front end", Color::Blue, percent(value), 1.0),
        Gauge::Speculation => ("Bad spec.", Color::Blue, percent(value), 1.0),
        Gauge::Backend => ("Back end", Color::Blue, percent(value), 1.0),
    }
}

fn graphs(frame: &mut Frame<'_>, area: Rect, history: &History, (columns, height): (usize, u16)) {
    let rows =
        Layout::vertical(vec![Constraint::Length(height); history.0.len().div_ceil(columns)]).split(area);
    let cells = rows.iter().flat_map(|row| {
        Layout::horizontal(vec![Constraint::Fill(1); columns]).spacing(1).split(*row).to_vec()
    });
    for ((gauge, points), cell) in history.0.iter().zip(cells) {
        let [head, plot] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(cell);
        let (shown, last) = (points.iter().rev().take(cell.width.into()), points.back().copied().flatten());
        let (title, color, text, least) = describe(*gauge, last.unwrap_or(0.0));
        let top = shown.clone().flatten().copied().fold(least, f64::max);
        let bars: Vec<Option<u64>> =
            shown.map(|value| value.map(|value| (1000.0 * value / top).round() as u64)).collect();
        frame.render_widget(Line::from(title.fg(color)), head);
        frame.render_widget(
            Line::from(if last.is_some() { text.bold() } else { "-".into() }).right_aligned(),
            head,
        );
        frame.render_widget(
            Sparkline::default().data(bars).max(1000).direction(RenderDirection::RightToLeft).fg(color),
            plot,
        );
    }
}

impl Screen {
    /// Draws all of it.
    pub fn draw(&mut self, frame: &mut Frame<'_>, history: &History) {
        let area = frame.area();
        let columns = usize::from((area.width + 1) / (GRAPH_WIDTH + 1)).min(history.0.len()).max(1);
        let rows = history.0.len().div_ceil(columns) as u16;
        let height = (area.height.saturating_sub(MIN_ROWS + 4) / rows.max(1)).min(if area.height >= 40 {
            6
        } else {
            4
        });
        let footer = self.footer();
        let footer_rows = if self.message.is_some() {
            footer.width().div_ceil(usize::from(area.width).max(1)).clamp(1, 3) as u16
        } else {
            1
        };
        let parts = [
            Constraint::Length(2),
            Constraint::Length(rows * height),
            Constraint::Fill(1),
            Constraint::Length(footer_rows),
        ];
        let [head, top, list, foot] = Layout::vertical(parts).areas(area);
        let state = self.standstill.map(|word| Span::from(format!(" {word} ")).reversed());
        let title = Line::from_iter(
            state
                .into_iter()
                .flat_map(|state| [state, " ".into()])
                .chain([printable(&self.title).into_owned().bold()]),
        );
        frame.render_widget(
            Paragraph::new(vec![title, printable(&self.counts).into_owned().dim().into()]),
            head,
        );
        graphs(frame, top, history, (columns, height));
        self.list(frame, list);
        frame.render_widget(Paragraph::new(footer).wrap(Wrap { trim: false }), foot);
    }

    fn footer(&self) -> Line<'static> {
        let keys: &[(&str, &str)] = match self {
            Self { message: Some(text), .. } => return Line::from(printable(text).into_owned().bold()),
            Self { is_typing: true, .. } => {
                return Line::from(vec![
                    format!("Filter: {}█  ", printable(&self.filter)).into(),
                    "Enter keeps it, Esc clears it".dim(),
                ]);
            }
            Self { opened: Some(_), .. } => &[
                ("Esc", "back"),
                ("Enter", "its callers"),
                ("p", "pause"),
                ("w", "save 30 s"),
                ("q", "quit"),
            ],
            _ => &[
                ("Enter", "callers"),
                ("s", "sort"),
                ("/", "filter"),
                ("p", "pause"),
                ("w", "save 30 s"),
                ("q", "quit"),
            ],
        };
        keys.iter().flat_map(|(key, what)| [key.bold(), format!(" {what}   ").dim()]).collect()
    }

    fn list(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let module_width = self
            .rows
            .iter()
            .map(|row| row.module.width())
            .max()
            .unwrap_or(0)
            .clamp(6, usize::from(area.width / 5).max(6));
        // On a narrow screen the names come first.
        let (samples_width, module_width) = if area.width < 60 { (0, 0) } else { (8, module_width) };
        let name_width =
            usize::from(area.width).saturating_sub(7 + 7 + samples_width + module_width + 4).max(1);
        let right = |text: String| Line::from(text).right_aligned();
        let is_callers = self.opened.is_some();
        let mark = |title: &str, order: Order| {
            format!("{title}{}", if self.order == order && !is_callers { "▼" } else { "" })
        };
        let subject = match self.filter.as_str() {
            _ if is_callers => "Function, above its callers".to_owned(),
            "" => mark("Function", Order::Name),
            filter => format!("{} with \"{}\"", mark("Function", Order::Name), printable(filter)),
        };
        let own_title = if is_callers { String::new() } else { mark("Self", Order::Own) };
        let header = [
            right(own_title),
            right(mark("Total", Order::Total)),
            right("Samples".into()),
            subject.into(),
            "Module".into(),
        ];
        let reach = self.table.selected().unwrap_or(0).max(self.table.offset()) + usize::from(area.height);
        let rows = self.rows.iter().take(reach).map(|row| {
            let indent = row.depth.min(DEEPEST_INDENT).min(name_width / 2);
            let name =
                format!("{:indent$}{}", "", shorten::function(&printable(&row.name), name_width - indent));
            let own = if is_callers { String::new() } else { percent(row.own) };
            let name = Line::from(name).style(style_of(row.language));
            widgets::Row::new([
                right(own),
                right(percent(row.total)),
                right(number(row.samples)),
                name,
                Line::from(shorten::middle(&row.module, module_width.max(1))).dim(),
            ])
        });
        let widths =
            [7, 7, samples_width as u16, name_width as u16, module_width as u16].map(Constraint::Length);
        let table = Table::new(rows, widths)
            .header(widgets::Row::new(header).bold().underlined())
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut self.table);
    }
}

fn style_of(language: Language) -> Style {
    match language {
        Language::Native => Style::new(),
        Language::Kernel => Style::new().magenta(),
        Language::Python => Style::new().green(),
        Language::Java => Style::new().blue(),
    }
}
