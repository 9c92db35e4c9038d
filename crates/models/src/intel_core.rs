//! Intel's large cores.
//!
//! From Ice Lake on these also have a register that holds the shares ready-made. Guests often lack
//! it and it cannot sample, so we record with ordinary counters, and read that only from perf.data.

use crate::{Counter, Formulas, INSTRUCTIONS, Model, Rates, fraction, rare, raw};

const NOT_DELIVERED: Counter = raw("idq_uops_not_delivered.core", 0x019c);
const ISSUED: Counter = raw("uops_issued.any", 0x010e);
const RETIRED_SLOTS: Counter = raw("uops_retired.slots", 0x02c2);
const MISPREDICTS: Counter = raw("br_misp_retired.all_branches", 0x00c5);
const CLEARS: Counter = rare("machine_clears.count", 0x0104_01c3);
const MEMORY_STALLS: Counter = raw("cycle_activity.stalls_mem_any", 0x1400_14a3);
const ALL_STALLS: Counter = raw("cycle_activity.stalls_total", 0x0400_04a3);
const ONE_PORT: Counter = raw("exe_activity.1_ports_util", 0x02a6);
const TWO_PORTS: Counter = raw("exe_activity.2_ports_util", 0x04a6);

/// The part of the back end's stalls that waits for loads and stores, up to Ice Lake.
fn memory_fraction(rates: &Rates<'_>, retiring: f64, store_stalls: Counter) -> f64 {
    let execution = rates.of(ALL_STALLS) + rates.of(ONE_PORT) + retiring * rates.of(TWO_PORTS);
    fraction(rates.of(MEMORY_STALLS) + rates.of(store_stalls), execution + rates.of(store_stalls))
}

fn mispredict_fraction(rates: &Rates<'_>) -> f64 {
    fraction(rates.of(MISPREDICTS), rates.of(MISPREDICTS) + rates.of(CLEARS))
}

const RECOVERY: Counter = raw("int_misc.recovery_cycles", 0x010d);
const NONE_OF_4_DELIVERED: Counter = raw("idq_uops_not_delivered.cycles_0_uops_deliv.core", 0x0400_019c);
const FUSED: Counter = raw("uops_retired.macro_fused", 0x04c2);
const SKYLAKE_STORE_STALLS: Counter = rare("exe_activity.bound_on_stores", 0x40a6);
const ALONE: Counter = rare("cpu_clk_unhalted.one_thread_active", 0x023c);
const REFERENCE: Counter = raw("cpu_clk_unhalted.ref_xclk", 0x013c);

const SKYLAKE_COUNTERS: &[Counter] = &[
    NOT_DELIVERED,
    ISSUED,
    RETIRED_SLOTS,
    RECOVERY,
    NONE_OF_4_DELIVERED,
    MISPREDICTS,
    CLEARS,
    FUSED,
    MEMORY_STALLS,
    ALL_STALLS,
    ONE_PORT,
    TWO_PORTS,
    SKYLAKE_STORE_STALLS,
    ALONE,
    REFERENCE,
];

pub(crate) static SKYLAKE: Model = Model {
    id: "skylake",
    name: "Intel Skylake",
    width: 4,
    room: 4,
    has_instruction_counter: true,
    counters: SKYLAKE_COUNTERS.split_at(SKYLAKE_COUNTERS.len() - 2).0,
    formulas: |rates| skylake(rates, 4.0),
};

/// A thread has all of a core's slots while its sibling is halted, and half of them otherwise.
/// Recovery is the thread's own, since counting the whole core's needs privileges.
pub(crate) static SKYLAKE_SMT: Model = Model {
    id: "skylake-smt",
    name: "Intel Skylake with Hyper-Threading",
    counters: SKYLAKE_COUNTERS,
    formulas: |rates| skylake(rates, 2.0 * (1.0 + rates.of(ALONE) / rates.of(REFERENCE))),
    ..SKYLAKE
};

fn skylake(rates: &Rates<'_>, slots: f64) -> Formulas {
    let (frontend, retiring) = (rates.of(NOT_DELIVERED) / slots, rates.of(RETIRED_SLOTS) / slots);
    let speculation = (rates.of(ISSUED) - rates.of(RETIRED_SLOTS) + 4.0 * rates.of(RECOVERY)) / slots;
    let backend = 1.0 - frontend - speculation - retiring;
    let parts = [
        4.0 * rates.of(NONE_OF_4_DELIVERED) / slots,
        speculation * mispredict_fraction(rates),
        (rates.of(RETIRED_SLOTS) + rates.of(FUSED) - rates.of(INSTRUCTIONS)) / slots,
        backend * memory_fraction(rates, retiring, SKYLAKE_STORE_STALLS),
    ];
    Formulas::split([frontend, speculation, retiring, backend], parts)
}

const SLOTS: Counter = raw("topdown.slots_p", 0x01a4);
const BACKEND_SLOTS: Counter = raw("topdown.backend_bound_slots", 0x02a4);

const ICE_LAKE_DROPPED: Counter = rare("int_misc.uop_dropping", 0x100d);
const RECOVERIES: Counter = raw("int_misc.clears_count", 0x0104_010d);
const NONE_OF_5_DELIVERED: Counter = raw("idq_uops_not_delivered.cycles_0_uops_deliv.core", 0x0500_019c);
const ICE_LAKE_STORE_STALLS: Counter = rare("exe_activity.bound_on_stores", 0x0200_40a6);
const FROM_MICROCODE: Counter = raw("idq.ms_uops", 0x3079);
const FROM_DECODERS: Counter = raw("idq.mite_uops", 0x0479);
const FIRST_DECODER: Counter = raw("uops_decoded.dec0", 0x0156);
const FIRST_DECODER_CYCLES: Counter = raw("uops_decoded.dec0.c1", 0x0100_0156);

pub(crate) static ICE_LAKE: Model = Model {
    id: "icelake",
    name: "Intel Ice Lake",
    width: 5,
    room: 8,
    has_instruction_counter: true,
    counters: &[
        SLOTS,
        NOT_DELIVERED,
        RETIRED_SLOTS,
        BACKEND_SLOTS,
        ICE_LAKE_DROPPED,
        RECOVERIES,
        MISPREDICTS,
        CLEARS,
        NONE_OF_5_DELIVERED,
        MEMORY_STALLS,
        ALL_STALLS,
        ONE_PORT,
        TWO_PORTS,
        ICE_LAKE_STORE_STALLS,
        ISSUED,
        FROM_MICROCODE,
        FROM_DECODERS,
        FIRST_DECODER,
        FIRST_DECODER_CYCLES,
    ],
    formulas: |rates| {
        let (slots, dropped) = (rates.of(SLOTS), rates.of(ICE_LAKE_DROPPED));
        let (frontend, retiring) =
            ((rates.of(NOT_DELIVERED) - dropped) / slots, rates.of(RETIRED_SLOTS) / slots);
        let backend = (rates.of(BACKEND_SLOTS) + 5.0 * rates.of(RECOVERIES)) / slots;
        let speculation = 1.0 - frontend - retiring - backend;
        let microcode = fraction(rates.of(FROM_MICROCODE), rates.of(ISSUED));
        let long_decodes =
            fraction(rates.of(FIRST_DECODER) - rates.of(FIRST_DECODER_CYCLES), rates.of(FROM_DECODERS));
        let parts = [
            (5.0 * rates.of(NONE_OF_5_DELIVERED) - dropped) / slots,
            speculation * mispredict_fraction(rates),
            retiring * (microcode + long_decodes),
            backend * memory_fraction(rates, retiring, ICE_LAKE_STORE_STALLS),
        ];
        Formulas::split([frontend, speculation, retiring, backend], parts)
    },
};

const DROPPED: Counter = rare("int_misc.uop_dropping", 0x10ad);
const NONE_OF_6_DELIVERED: Counter = raw("idq_uops_not_delivered.cycles_0_uops_deliv.core", 0x0600_019c);
const MISPREDICT_SLOTS: Counter = raw("topdown.br_mispredict_slots", 0x08a4);
const HEAVY_SLOTS: Counter = raw("uops_retired.heavy", 0x01c2);
const MEMORY_SLOTS: Counter = raw("topdown.memory_bound_slots", 0x10a4);
const FETCH_LATENCY_CYCLES: Counter = raw("idq_bubbles.fetch_latency", 0x049c);

/// Bad speculation is taken as the rest, because its own event and that for mispredicts both need
/// counter 0.
fn by_slots(rates: &Rates<'_>, dropped: f64, fetch_latency: f64) -> Formulas {
    let slots = rates.of(SLOTS);
    let [frontend, retiring, backend] =
        [rates.of(NOT_DELIVERED) - dropped, rates.of(RETIRED_SLOTS), rates.of(BACKEND_SLOTS)]
            .map(|part| part / slots);
    let parts =
        [fetch_latency - dropped, rates.of(MISPREDICT_SLOTS), rates.of(HEAVY_SLOTS), rates.of(MEMORY_SLOTS)];
    Formulas::split(
        [frontend, 1.0 - frontend - retiring - backend, retiring, backend],
        parts.map(|part| part / slots),
    )
}

pub(crate) static GOLDEN_COVE: Model = Model {
    id: "goldencove",
    name: "Intel Golden Cove or Redwood Cove",
    width: 6,
    counters: &[
        SLOTS,
        NOT_DELIVERED,
        RETIRED_SLOTS,
        BACKEND_SLOTS,
        DROPPED,
        MEMORY_SLOTS,
        MISPREDICT_SLOTS,
        NONE_OF_6_DELIVERED,
        HEAVY_SLOTS,
    ],
    formulas: |rates| by_slots(rates, rates.of(DROPPED), 6.0 * rates.of(NONE_OF_6_DELIVERED)),
    ..ICE_LAKE
};

pub(crate) static LION_COVE: Model = Model {
    id: "lioncove",
    name: "Intel Lion Cove or Cougar Cove",
    width: 8,
    room: 10,
    counters: &[
        SLOTS,
        NOT_DELIVERED,
        RETIRED_SLOTS,
        BACKEND_SLOTS,
        MEMORY_SLOTS,
        MISPREDICT_SLOTS,
        FETCH_LATENCY_CYCLES,
        HEAVY_SLOTS,
    ],
    formulas: |rates| by_slots(rates, 0.0, 8.0 * rates.of(FETCH_LATENCY_CYCLES)),
    ..ICE_LAKE
};

/// The four events that Intel has promised to keep.
pub(crate) static ARCHITECTURAL: Model = Model {
    id: "intel-architectural",
    name: "Intel, by its architectural events",
    width: 0,
    counters: &[SLOTS, NOT_DELIVERED, RETIRED_SLOTS, BACKEND_SLOTS],
    formulas: |rates| Formulas { level_2: Vec::new(), ..by_slots(rates, 0.0, f64::NAN) },
    ..ICE_LAKE
};

const REGISTER_COUNTERS: [Counter; 8] = [
    raw("topdown-fe-bound", 0x8200),
    raw("topdown-bad-spec", 0x8100),
    raw("topdown-retiring", 0x8000),
    raw("topdown-be-bound", 0x8300),
    raw("topdown-fetch-lat", 0x8600),
    raw("topdown-br-mispredict", 0x8500),
    raw("topdown-heavy-ops", 0x8400),
    raw("topdown-mem-bound", 0x8700),
];

/// For a perf.data file with the group `{slots,cycles,topdown-retiring,...}:S`. Intel's small
/// corrections need further events, and are left out.
pub static METRICS_REGISTER: Model = Model {
    id: "intel-metrics",
    name: "Intel, by its metrics register",
    width: 0,
    counters: &REGISTER_COUNTERS,
    formulas: |rates| {
        let [a, b, c, d, parts @ ..] = REGISTER_COUNTERS.map(|counter| rates.of(counter));
        let share = |slots: f64| slots / (a + b + c + d);
        Formulas::split([a, b, c, d].map(share), parts.map(share))
    },
    ..ICE_LAKE
};
