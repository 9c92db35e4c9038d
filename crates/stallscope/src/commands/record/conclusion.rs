//! What `record` prints once its passes have ended.

use std::path::Path;

use anyhow::{Context, anyhow};
use stallscope_analyze::{Filter, Profile};
use stallscope_recording::{PassKind, Sink};
use stallscope_session::Outcome;

use super::Args;
use crate::args::as_words;
use crate::commands::report;
use crate::terminal;

/// Prints the time and the allocations that went unsampled, the verdict on false sharing, and the reports that were asked for.
pub(super) fn conclude(
    args: &Args,
    (path, sink): (&Path, &dyn Sink),
    outcome: &Outcome,
) -> anyhow::Result<()> {
    let (has_accesses, may_have_gaps) = (outcome.kinds.contains(&PassKind::MEMORY), outcome.may_have_gaps);
    if !(args.report || has_accesses || may_have_gaps || args.heap.heap) {
        return Ok(());
    }
    let recording = sink.read().with_context(|| format!("cannot read {}", path.display()))?;
    let profile = Profile::new(&recording, &Filter::default())?;
    if may_have_gaps && !args.report {
        profile.unsampled_warnings().for_each(|warning| terminal::warning(&warning));
    }
    if args.heap.heap && !args.report {
        stallscope_analyze::heap::unseen(&recording).iter().for_each(|warning| terminal::warning(warning));
    }
    if has_accesses {
        let view = stallscope_analyze::memory::memory(&profile).map_err(|reason| anyhow!(reason))?;
        let verdict = match &view.unjudged {
            _ if view.has_false_sharing() => "Possible false sharing detected",
            Some(_) => "False sharing could not be judged",
            None => "No false sharing detected",
        };
        terminal::print(false, |out| writeln!(out, "{verdict}"))?;
        view.unjudged.iter().filter(|_| args.report).for_each(|reason| terminal::warning(reason));
        if view.passes.len() > 1 {
            terminal::note(&format!(
                "That verdict rests on all {} memory passes in the file.",
                view.passes.len()
            ));
        }
        if !args.report {
            view.warnings()
                .into_iter()
                .chain(profile.noted_warnings())
                .for_each(|warning| terminal::warning(&warning));
            view.lines.first().inspect(|_| {
                terminal::note("`stallscope report -t memory` shows the contended lines, and what to change.")
            });
        }
    }
    let is_traced = !args.tracing.functions.is_empty() && stallscope_analyze::trace::passes(&profile).is_ok();
    args.views(is_traced, has_accesses)
        .filter(|_| args.report)
        .try_for_each(|view| report::show(view, &profile, &as_words([path])))
}
