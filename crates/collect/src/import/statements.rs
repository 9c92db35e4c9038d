//! What a recording states about a perf.data file, apart from its records.

use stallscope_perf::file::{Description, Outcome};
use stallscope_recording::{MachineInfo, MemorySetup, MemorySource, Note, Origin, PassKind, Setup};

use crate::memory::USUAL_LINE_SIZE;

pub(super) fn memory_setup(description: &Description) -> Option<MemorySetup> {
    let event = description.events().find(|(_, format)| format.samples_memory()).map(|(name, _)| name);
    let source = match (event, description.cpu_id.as_deref().unwrap_or_default()) {
        _ if description.has_spe() => MemorySource::Spe,
        (None, _) => return None,
        (Some(name), cpu) if name.starts_with("ibs") || cpu.starts_with("AuthenticAMD") => MemorySource::Ibs,
        (Some(_), cpu) if cpu.starts_with("GenuineIntel") => MemorySource::Pebs,
        _ => MemorySource::Other,
    };
    Some(MemorySetup {
        hit_cost: None,
        source,
        line_size: description.cache_line_size.unwrap_or(USUAL_LINE_SIZE),
        period: None,
    })
}

pub(super) fn setup(description: &Description) -> Setup {
    let (program, arguments) =
        description.command_line.split_first().map_or(("perf", &[][..]), |(program, arguments)| {
            (program.rsplit('/').next().unwrap_or_default(), arguments)
        });
    Setup {
        origin: Origin::Perf,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        target: format!(
            "{program} {}",
            if arguments.is_empty() { "record".to_owned() } else { arguments.join(" ") }
        ),
        machine: MachineInfo {
            hostname: description.hostname.clone(),
            kernel_release: description.kernel_release.clone(),
            arch: description.machine.clone(),
        },
        start: None,
        start_unix_ns: None,
        kind: PassKind::CPU,
    }
}

pub(super) fn notes(name: &str, outcome: &Outcome) -> Vec<Note> {
    let mut notes: Vec<Note> = (outcome.damage.iter())
        .map(|damage| {
            Note::Warning(format!(
                "{name} is damaged at byte {}: {}. All else was read.",
                damage.offset, damage.what
            ))
        })
        .collect();
    let unlisted = outcome.damaged_places - outcome.damage.len() as u64;
    if unlisted > 0 {
        notes.push(Note::Warning(format!("{name} is damaged in {unlisted} more places.")));
    }
    if outcome.aux_bytes > 0 {
        notes.push(Note::Remark(format!(
            "{name} also holds {} bytes of hardware trace (AUX data), which this profile does not use.",
            outcome.aux_bytes
        )));
    }
    if outcome.unknown_records > 0 {
        notes.push(Note::Remark(format!(
            "{name} also holds {} records of kinds that stallscope does not know. They were passed over.",
            outcome.unknown_records
        )));
    }
    if outcome.missing_user_chains > 0 {
        notes.push(Note::Remark(format!(
            "{name} lacks the deferred call chains of {} samples, which have only the kernel's part.",
            outcome.missing_user_chains
        )));
    }
    notes
}
