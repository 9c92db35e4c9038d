//! The live view: what is shown, and how keys change that.

mod draw;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;
use stallscope_analyze::callers::callers;
use stallscope_analyze::hot::hot;
use stallscope_analyze::{Amount, Label, Profile};
use stallscope_types::Language;

use crate::printable;
use crate::text::header::counts;

const PAGE: isize = 10;
const MIN_CALLER_SHARE: f64 = 0.001;

/// What a key asks of whoever runs the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// End.
    Quit,
    /// Stop until continued, as Ctrl-Z does elsewhere.
    Suspend,
    /// Keep the data as it is now, or go on.
    Pause,
    /// Write a recording.
    Save,
    /// Call [`Screen::fill`].
    Refill,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Order {
    #[default]
    Own,
    Total,
    Name,
}

struct Row {
    name: String,
    module: String,
    language: Language,
    /// In the list of callers, how far out it is.
    depth: usize,
    own: f64,
    total: f64,
    samples: u64,
}

/// The state of the view.
#[derive(Default)]
pub struct Screen {
    /// The target in words.
    pub title: String,
    /// A word for why the data stands still, if it does.
    pub standstill: Option<&'static str>,
    /// Shown until the next key.
    pub message: Option<String>,
    counts: String,
    rows: Vec<Row>,
    table: TableState,
    /// The name of the row that the user has moved to. Without one the first is selected.
    selected: Option<String>,
    order: Order,
    filter: String,
    is_typing: bool,
    /// The function whose callers are listed.
    opened: Option<String>,
}

impl Screen {
    /// Replaces the rows.
    pub fn fill(&mut self, profile: &Profile<'_>) {
        let row = |label: Label, depth: usize, own: Amount, total: Amount| {
            let function = if let Label::Function(level) = label {
                Some(&profile.functions[level.function])
            } else {
                None
            };
            let (module, language) = function
                .map(|function| (printable(&function.module).into_owned(), function.language))
                .unwrap_or_default();
            let samples = if self.opened.is_some() { total.samples } else { own.samples };
            Row {
                name: label.name(&profile.functions).into(),
                module,
                language,
                depth,
                own: profile.share(own),
                total: profile.share(total),
                samples,
            }
        };
        self.rows = match &self.opened {
            Some(name) => callers(profile, std::slice::from_ref(name), MIN_CALLER_SHARE)
                .map(|node| row(node.label, node.depth, node.own, node.total))
                .collect(),
            None => {
                let label =
                    |function| Label::Function(stallscope_analyze::Level { function, inlined: false });
                let (all, wanted) = (
                    hot(profile, false)
                        .into_iter()
                        .map(|hot| row(label(hot.function), 0, hot.own, hot.total)),
                    self.filter.to_lowercase(),
                );
                let mut rows: Vec<Row> = all
                    .filter(|row| {
                        wanted.is_empty()
                            || [&row.name, &row.module]
                                .iter()
                                .any(|text| text.to_lowercase().contains(&wanted))
                    })
                    .collect();
                match self.order {
                    Order::Own => {}
                    Order::Total => rows.sort_by(|a, b| b.total.total_cmp(&a.total)),
                    Order::Name => rows.sort_by(|a, b| a.name.cmp(&b.name)),
                }
                rows
            }
        };
        self.counts = counts(profile);
        if self.opened.is_none() {
            self.table.select(
                self.rows.iter().position(|row| Some(&row.name) == self.selected.as_ref()).or(Some(0)),
            );
        }
    }

    fn step(&mut self, rows: isize) {
        let index = self
            .table
            .selected()
            .unwrap_or(0)
            .saturating_add_signed(rows)
            .min(self.rows.len().saturating_sub(1));
        self.table.select(Some(index));
        if self.opened.is_none() {
            self.selected = self.rows.get(index).filter(|_| index > 0).map(|row| row.name.clone());
        }
    }

    /// Acts on a key.
    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.message = None;
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Some(Request::Quit),
            KeyCode::Char('z') if key.modifiers == KeyModifiers::CONTROL => return Some(Request::Suspend),
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace if self.opened.is_some() => self.opened = None,
            KeyCode::Esc => (self.filter, self.is_typing) = Default::default(),
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('p' | ' ') => return Some(Request::Pause),
            KeyCode::Char('w') => return Some(Request::Save),
            KeyCode::Char('/') => (self.is_typing, self.opened) = (true, None),
            KeyCode::Char('s') => self.order = [Order::Total, Order::Name, Order::Own][self.order as usize],
            KeyCode::Enter | KeyCode::Right => {
                self.opened = Some(
                    self.rows.get(self.table.selected()?).filter(|row| !row.module.is_empty())?.name.clone(),
                );
                self.table = TableState::new().with_selected(0);
            }
            code => {
                self.step(match code {
                    KeyCode::Down | KeyCode::Char('j') => 1,
                    KeyCode::Up | KeyCode::Char('k') => -1,
                    KeyCode::PageDown => PAGE,
                    KeyCode::PageUp => -PAGE,
                    KeyCode::End => isize::MAX,
                    KeyCode::Home => isize::MIN,
                    _ => 0,
                });
                return None;
            }
        }
        Some(Request::Refill)
    }
}
