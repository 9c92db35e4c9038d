//! Which model a core is.

use crate::{GENERIC, Model, amd, arm, intel_atom as atom, intel_core as core};

pub(crate) static ALL: [&Model; 23] = [
    &GENERIC,
    &core::SKYLAKE,
    &core::SKYLAKE_SMT,
    &core::ICE_LAKE,
    &core::GOLDEN_COVE,
    &core::LION_COVE,
    &core::ARCHITECTURAL,
    &core::METRICS_REGISTER,
    &atom::GRACEMONT,
    &atom::CRESTMONT,
    &atom::SKYMONT,
    &amd::ZEN_4,
    &amd::ZEN_5,
    &arm::ARMV8_4,
    &arm::N1,
    &arm::V1,
    &arm::V2,
    &arm::N2,
    &arm::EARLY_N2,
    &arm::N3,
    &arm::V3,
    &arm::AMPERE_ONE,
    &arm::KUNPENG_920,
];

/// A model, and the width of one core of that model.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// The model.
    pub model: &'static Model,
    /// Its slots in each cycle.
    pub width: u32,
}

/// The model that a recording names.
pub fn by_id(id: &str) -> Option<&'static Model> {
    ALL.into_iter().find(|model| model.id == id)
}

/// The model behind the PMU called `pmu`.
///
/// `cpu_id` is in perf's form: `GenuineIntel,6,85,7` with family, model and stepping, or Arm's
/// `MIDR_EL1` as `0x00000000410fd0c0`. `slots` is the PMU's `caps/slots`, and `has_smt` says whether
/// cores run two threads.
pub fn select(cpu_id: &str, pmu: &str, slots: Option<u32>, has_smt: bool) -> Core {
    let slots = slots.filter(|slots| *slots > 0);
    let model = match cpu_id.strip_prefix("0x").map(|midr| u64::from_str_radix(midr, 16)) {
        Some(midr) => midr.ok().and_then(arm_model).or(slots.map(|_| &arm::ARMV8_4)),
        None => x86_model(cpu_id, pmu, has_smt),
    };
    let model = model.unwrap_or(&GENERIC);
    Core { model, width: if model.width == 0 { slots.unwrap_or(0) } else { model.width } }
}

fn arm_model(midr: u64) -> Option<&'static Model> {
    let (implementer, variant, part, revision) =
        (midr >> 24 & 0xff, midr >> 20 & 0xf, midr >> 4 & 0xfff, midr & 0xf);
    Some(match (implementer, part) {
        (0x41, 0xd0c) => &arm::N1,
        (0x41, 0xd40) => &arm::V1,
        // Microsoft's Cobalt 100 is an N2 under another implementer's number.
        (0x41 | 0x6d, 0xd49) if variant == 0 && revision < 3 => &arm::EARLY_N2,
        (0x41 | 0x6d, 0xd49) => &arm::N2,
        (0x41, 0xd4f) => &arm::V2,
        (0x41, 0xd8e) => &arm::N3,
        (0x41, 0xd83 | 0xd84) => &arm::V3,
        (0xc0, 0xac3 | 0xac4) => &arm::AMPERE_ONE,
        (0x48, 0xd01) => &arm::KUNPENG_920,
        _ => return None,
    })
}

fn x86_model(cpu_id: &str, pmu: &str, has_smt: bool) -> Option<&'static Model> {
    let mut fields = cpu_id.split(',');
    let (vendor, family, model) =
        (fields.next()?, fields.next()?.parse::<u32>().ok()?, fields.next()?.parse::<u32>().ok()?);
    // A guest on a hybrid machine sees one PMU called `cpu`, and cannot know which kind of core that is.
    let hybrid = |large: &'static Model, small: &'static Model| match pmu {
        "cpu_core" => Some(large),
        "cpu_atom" => Some(small),
        "cpu_lowpower" => Some(&atom::CRESTMONT),
        _ => None,
    };
    match (vendor, family, model) {
        ("GenuineIntel", 6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 | 0x55) => {
            Some(if has_smt { &core::SKYLAKE_SMT } else { &core::SKYLAKE })
        }
        ("GenuineIntel", 6, 0x7d | 0x7e | 0x6a | 0x6c | 0x8c | 0x8d | 0xa7) => Some(&core::ICE_LAKE),
        ("GenuineIntel", 6, 0x8f | 0xcf | 0xad | 0xae | 0xd7) => Some(&core::GOLDEN_COVE),
        ("GenuineIntel", 6, 0xbe) => Some(&atom::GRACEMONT),
        ("GenuineIntel", 6, 0xaf | 0xb6) => Some(&atom::CRESTMONT),
        ("GenuineIntel", 6, 0xdd) => Some(&atom::SKYMONT),
        ("GenuineIntel", 6, 0x97 | 0x9a | 0xb7 | 0xba | 0xbf) => hybrid(&core::GOLDEN_COVE, &atom::GRACEMONT),
        ("GenuineIntel", 6, 0xaa | 0xac | 0xb5) => hybrid(&core::GOLDEN_COVE, &atom::CRESTMONT),
        ("GenuineIntel", 6, 0xbd | 0xc5 | 0xc6 | 0xcc | 0xd5 | 0xe5) => {
            hybrid(&core::LION_COVE, &atom::SKYMONT)
        }
        ("GenuineIntel", 18 | 19, _) if pmu != "cpu_atom" => Some(&core::ARCHITECTURAL),
        ("AuthenticAMD", 0x19, 0x10..=0x1f | 0x60..=0xaf) => Some(&amd::ZEN_4),
        ("AuthenticAMD", 0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => Some(&amd::ZEN_5),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_model_turns_zero_or_missing_counters_into_a_share() {
        for model in ALL {
            let core = Core { model, width: 4 };
            assert_eq!(core.shares(&|_| None, &|_| None), crate::Shares::default(), "{}", model.id);
            assert_eq!(core.shares(&|_| Some(0.0), &|_| Some(1.0)), crate::Shares::default(), "{}", model.id);
            for missing in model.counters {
                // Unequal rates, so that no difference of two counters is zero.
                let rate = |counter| {
                    Some(
                        0.9 / (1 + model.counters.iter().rev().take_while(|other| **other != counter).count())
                            as f64,
                    )
                };
                let shares = core.shares(&|counter| rate(counter).filter(|_| counter != *missing), &rate);
                assert_ne!(
                    shares == core.shares(&rate, &rate),
                    model.id != "generic",
                    "{} ignores {}",
                    model.id,
                    missing.name
                );
                assert!(shares.level_2.iter().all(|(_, share)| share.is_finite()));
            }
        }
    }
}
