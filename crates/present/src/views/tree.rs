//! Call trees: from the roots down, and from functions out to their callers.
//!
//! In text only a fork indents, so that a deep stack stays on the page: an only child stands straight under
//! its parent. A tree that is too long first loses the middle of such chains, and then its
//! smallest branches.

use std::io;

use anstyle::Style;
use serde_json::json;
use stallscope_analyze::callers::{Callers, callers};
use stallscope_analyze::tree::{Node, tree};
use stallscope_analyze::{Label, Profile};

use super::{About, Flag, Request, SymbolDetail, View, ViewError};
use crate::json::{Document, Field, with_coverage};
use crate::limits;
use crate::text::grid::{Cell, Grid, Kind};
use crate::text::{DIM, Page, percent};

const MIN_PERCENT_IN_TEXT: f64 = 0.5;
const NO_STACKS: &str = "The recording has no stacks. Record with `stallscope record` or `perf record -g`.";
const NO_SUCH_FUNCTION: &str =
    "No sampled function has that name. `-t hot -n 0 --wide` lists the names, and `*` matches anything.";
const FEWER_CALLERS: &str = "leave out small branches with --min-percent, or start from one --function";
/// Forks deeper than this indent no further.
const DEEPEST_INDENT: usize = 12;

pub(super) struct TreeView;

impl View for TreeView {
    fn about(&self) -> About {
        About {
            name: "tree",
            help: "The call tree, from the roots down",
            flags: &[Flag::MinPercent],
            needs: SymbolDetail::Lines,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.event.has_stacks && profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let nodes = from_roots(request, MIN_PERCENT_IN_TEXT)?;
        page.rows = request.rows.or(request.rows.screen);
        Ok(text(page, request.profile, &nodes, false)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        Ok(document(request.profile, from_roots(request, 0.0)?.into_iter()))
    }
}

pub(super) struct CallersView;

impl View for CallersView {
    fn about(&self) -> About {
        About {
            name: "callers",
            help: "Hot functions, and who calls them",
            flags: &[Flag::Function, Flag::MinPercent],
            needs: SymbolDetail::Lines,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        profile.event.has_stacks && profile.total.samples > 0
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let nodes = from_functions(request, MIN_PERCENT_IN_TEXT)?;
        limits::check_held(nodes.size(), FEWER_CALLERS)?;
        page.rows = request.rows.or(request.rows.screen);
        Ok(text(page, request.profile, &Vec::from_iter(nodes), true)?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let nodes = from_functions(request, 0.0)?;
        limits::check_streamed(nodes.size(), FEWER_CALLERS)?;
        Ok(document(request.profile, nodes))
    }
}

fn from_roots(request: &Request<'_>, usual_percent: f64) -> Result<Vec<Node>, &'static str> {
    let least_share = request.min_percent.unwrap_or(usual_percent) / 100.0;
    request.profile.event.has_stacks.then(|| tree(request.profile, least_share)).ok_or(NO_STACKS)
}

fn from_functions<'a>(request: &Request<'a>, usual_percent: f64) -> Result<Callers<'a>, &'static str> {
    if !request.profile.event.has_stacks {
        return Err(NO_STACKS);
    }
    // A function that was asked for by name is shown however small it is.
    let is_named = !request.functions.is_empty();
    let least_percent = request.min_percent.unwrap_or(if is_named { 0.0 } else { usual_percent });
    let nodes = callers(request.profile, request.functions, least_percent / 100.0);
    if is_named && nodes.is_empty() { Err(NO_SUCH_FUNCTION) } else { Ok(nodes) }
}

/// The list is flat, because parsers limit how deep JSON may nest.
fn document<'a>(profile: &'a Profile<'a>, nodes: impl Iterator<Item = Node> + 'a) -> Document<'a> {
    let keys =
        vec!["name", "module", "inlined", "parent", "depth", "self", "total", "self_weight", "total_weight"];
    let rows = nodes.map(|node| {
        let (module, inlined) = match node.label {
            Label::Function(level) => {
                (profile.functions[level.function].module.as_str().into(), level.inlined)
            }
            Label::Incomplete(_) => (Field::Null, false),
        };
        vec![
            Field::Text(node.label.name(&profile.functions)),
            module,
            Field::Bool(inlined),
            node.parent.map_or(Field::Null, |parent| (parent as u64).into()),
            (node.depth as u64).into(),
            node.own.samples.into(),
            node.total.samples.into(),
            node.own.weight.into(),
            node.total.weight.into(),
        ]
    });
    Document::new(with_coverage(profile, json!({})), "nodes").with_rows("nodes", keys, rows)
}

struct Row<'a> {
    guide: String,
    node: &'a Node,
    /// If not zero, the row stands for this many frames from `node` on.
    folded: usize,
}

fn text(page: &mut Page<'_>, profile: &Profile<'_>, nodes: &[Node], is_callers: bool) -> io::Result<()> {
    page.header_of_functions(profile)?;
    let limit = page.rows.unwrap_or(usize::MAX);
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
    let grid = Grid::new(titles);
    let cells = |&Row { ref guide, node, folded }: &Row<'_>| {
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
        let names = [Cell { prefix: guide.clone(), ..name }, module.into()];
        (style, numbers.into_iter().flatten().map(Cell::from).chain(names).collect())
    };
    grid.write_with(page, rows.iter().map(cells))?;
    if is_trimmed {
        writeln!(page.out, "{DIM}Long chains and small branches are left out; -n 0 shows all.{DIM:#}")?;
    }
    Ok(())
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
