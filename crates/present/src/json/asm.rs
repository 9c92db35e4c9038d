//! Instructions as JSON.

use serde_json::{Value, json};
use stallscope_analyze::Profile;
use stallscope_analyze::asm::Listing;

use super::{list, with_coverage};
use crate::Sources;

/// `report -t asm`
pub fn asm(profile: &Profile<'_>, listings: &[Listing<'_>], sources: &Sources) -> Value {
    let functions = list(listings, |listing| {
        let instructions = list(&listing.rows, |row| {
            json!({
                "address": row.address.0,
                "text": row.text,
                "file": row.place.map(|place| place.file),
                "line": row.place.map(|place| place.line),
                "source": row.place.and_then(|place| sources.text(place)),
                "jump_target": row.is_target,
                "samples": row.own.samples,
                "share": row.own.share_of(listing.own),
            })
        });
        let function = &profile.functions[listing.function];
        json!({"name": function.name, "module": function.module, "self": listing.own.samples, "instructions": instructions})
    });
    with_coverage(profile, json!({"source_notes": sources.notes, "functions": functions}))
}
