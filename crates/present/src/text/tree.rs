//! Call trees.
//!
//! Only a fork indents, so that a deep stack stays on the page: an only child stands straight under
//! its parent. A tree that is too long first loses the middle of such chains, and then its
//! smallest branches.

use std::io;

use anstyle::Style;
use stallscope_analyze::Profile;
use stallscope_analyze::tree::{Label, Node};

use super::grid::{Cell, Grid, Kind};
use super::{DIM, Page, percent};

/// Forks deeper than this indent no further.
const DEEPEST_INDENT: usize = 12;

struct Row<'a> {
    guide: String,
    node: &'a Node,
    /// If not zero, the row stands for so many frames from `node` on.
    folded: usize,
}

impl Page<'_> {
    /// `report -t tree`, or with `is_callers`, `report -t callers`.
    pub fn tree(&mut self, profile: &Profile<'_>, nodes: &[Node], is_callers: bool) -> io::Result<()> {
        self.header_of_functions(profile)?;
        let limit = self.rows.unwrap_or(usize::MAX);
        let mut rows = lay_out(nodes, 0, false);
        let mut weights: Vec<u64> = nodes.iter().map(|node| node.total.weight).collect();
        weights.sort_unstable();
        let is_trimmed = rows.len() > limit;
        if is_trimmed {
            let too_long = weights.partition_point(|least| lay_out(nodes, *least, true).len() > limit);
            rows = lay_out(nodes, weights[too_long.min(weights.len() - 1)], true);
        }
        let titles = match is_callers {
            true => vec![
                ("Share", Kind::Number),
                ("Function, above its callers", Kind::Function),
                ("Module", Kind::Name),
            ],
            false => vec![
                ("Total", Kind::Number),
                ("Self", Kind::Number),
                ("Function, above its callees", Kind::Function),
                ("Module", Kind::Name),
            ],
        };
        let mut grid = Grid::new(titles);
        for Row { guide, node, folded } in rows {
            let (style, name, module) = match node.label {
                _ if folded > 0 => (DIM, format!("… {folded} frames").into(), ""),
                Label::Incomplete(reason) => (DIM, reason.label().into(), ""),
                Label::Function(level) => {
                    let function = &profile.functions[level.function];
                    let name = Cell {
                        suffix: if level.inlined { " (inlined)" } else { "" },
                        ..Cell::from(&function.name)
                    };
                    (Style::new(), name, function.module.as_str())
                }
            };
            let own = if node.own.samples > 0 && folded == 0 {
                percent(profile.share(node.own))
            } else {
                String::new()
            };
            let numbers = [Some(percent(profile.share(node.total))), (!is_callers).then_some(own)];
            grid.styled_row(
                style,
                numbers
                    .into_iter()
                    .flatten()
                    .map(Cell::from)
                    .chain([Cell { prefix: guide, ..name }, module.into()]),
            );
        }
        grid.write(self)?;
        if is_trimmed {
            writeln!(self.out, "{DIM}Long chains and small branches are left out; -n 0 shows all.{DIM:#}")?;
        }
        Ok(())
    }
}

/// The rows for the nodes that weigh at least `least`.
fn lay_out(nodes: &[Node], least: u64, fold: bool) -> Vec<Row<'_>> {
    let shown = || nodes.iter().enumerate().filter(|(_, node)| node.total.weight >= least);
    let mut children = vec![Vec::new(); nodes.len()];
    shown().for_each(|(index, node)| node.parent.into_iter().for_each(|parent| children[parent].push(index)));
    // A frame that merely passes nearly all of its samples on to an only child tells nothing.
    let passes_on = |index: usize| matches!(children[index][..], [only] if nodes[only].total.weight >= nodes[index].total.weight / 20 * 19);

    let mut guides_below = vec![String::new(); nodes.len()];
    let mut rows: Vec<Row<'_>> = Vec::new();
    let mut previous_is_foldable = false;
    for (index, node) in shown() {
        let above = node.parent.map(|parent| guides_below[parent].clone());
        let siblings = node.parent.map_or(&[][..], |parent| &children[parent]);
        let (here, below) = match siblings {
            [] => ("", "  "),
            [_] => ("", ""),
            [.., last] if *last == index => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        let above = above.unwrap_or_default();
        guides_below[index] = if above.chars().count() < 2 * DEEPEST_INDENT {
            format!("{above}{below}")
        } else {
            above.clone()
        };
        // The nearest relative of a branch's first function stays, since it says the most about it.
        let follows_start = node.parent.is_some_and(|parent| nodes[parent].parent.is_none());
        let is_foldable = fold && siblings.len() == 1 && passes_on(index) && !follows_start;
        match rows.last_mut() {
            Some(last) if is_foldable && previous_is_foldable => last.folded = last.folded.max(1) + 1,
            _ => rows.push(Row { guide: above + here, node, folded: 0 }),
        }
        previous_is_foldable = is_foldable;
    }
    rows
}
