//! Recorded waits for a CPU. The tables are those of the `sched` command.

use serde_json::{Value, json};
use stallscope_analyze::{Profile, sched};
use stallscope_recording::Grain;

use super::{About, Flag, Request, SymbolDetail, View, ViewError, shortened};
use crate::json::{Document, sched_interval, sched_key, with_coverage};
use crate::text::Page;
use crate::text::header::describe;

const ROWS: usize = 12;

pub(super) struct SchedView;

impl View for SchedView {
    fn about(&self) -> About {
        About {
            name: "sched",
            help: "Waits for a CPU, and who held it meanwhile",
            flags: &[Flag::By],
            needs: SymbolDetail::Functions,
        }
    }

    fn has_data(&self, profile: &Profile<'_>) -> bool {
        sched::has_data(profile)
    }

    fn text(&self, request: &Request<'_>, page: &mut Page<'_>) -> Result<(), ViewError> {
        let account = sched::account(request.profile, request.grain())?;
        page.rows = request.rows.or(Some(ROWS));
        let title = request
            .profile
            .recording
            .cpu_passes()
            .next()
            .map(|pass| describe(&pass.setup))
            .unwrap_or_default();
        page.sched(&title, &account, true)?;
        Ok(request.profile.interruptions().iter().try_for_each(|gap| page.warning(gap))?)
    }

    fn document<'a>(&self, request: &Request<'a>) -> Result<Document<'a>, ViewError> {
        let accounts = sched::accounts(request.profile, sched::grains(request.grain()))?;
        // The duration, losses and warnings of the waits replace those of the samples.
        Ok(Document::new(
            with_coverage(request.profile, sched_interval(&accounts)),
            sched_key(request.grain()),
        ))
    }

    fn page_data(&self, request: &Request<'_>) -> Value {
        let account = sched::account(request.profile, Grain::Process).ok();
        json!({"sched": account.map(|account| shortened(sched_interval(&[account]), "processes"))})
    }
}
