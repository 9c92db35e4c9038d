//! Arm's Neoverse cores, any other from Armv8.4 on, and the Kunpeng 920.

use crate::{Counter, Formulas, INSTRUCTIONS, Model, Rates, fraction, rare, raw};

const FRONTEND_SLOTS: Counter = raw("stall_slot_frontend", 0x3e);
const BACKEND_SLOTS: Counter = raw("stall_slot_backend", 0x3d);
const STALLED_SLOTS: Counter = raw("stall_slot", 0x3f);
const RETIRED: Counter = raw("op_retired", 0x3a);
const SPECULATED: Counter = raw("op_spec", 0x3b);
const MISPREDICTS: Counter = raw("br_mis_pred", 0x10);
const FRONTEND_CYCLES: Counter = raw("stall_frontend", 0x23);
const BACKEND_CYCLES: Counter = raw("stall_backend", 0x24);

/// `refill` is the share that the front end and the back end lose after a flush, and that belongs
/// to bad speculation. `overcount` is what an erratum adds to the front end's stalled slots.
fn by_slots(rates: &Rates<'_>, refill: [f64; 2], overcount: f64) -> Formulas {
    let used = 1.0 - (rates.per_slot(STALLED_SLOTS) - overcount);
    let kept = rates.of(RETIRED) / rates.of(SPECULATED);
    let frontend = rates.per_slot(FRONTEND_SLOTS) - overcount - refill[0];
    let speculation = (1.0 - kept) * used + refill[0] + refill[1];
    Formulas {
        level_1: [frontend, speculation, kept * used, rates.per_slot(BACKEND_SLOTS) - refill[1]],
        level_2: Vec::new(),
    }
}

pub(crate) static ARMV8_4: Model = Model {
    id: "armv8.4",
    name: "Armv8.4 or later",
    width: 0,
    room: 6,
    has_instruction_counter: false,
    counters: &[FRONTEND_SLOTS, BACKEND_SLOTS, STALLED_SLOTS, RETIRED, SPECULATED],
    formulas: |rates| by_slots(rates, [0.0; 2], 0.0),
};

/// It has no slot events, so these two are shares of cycles, and the other two are unknown.
pub(crate) static N1: Model = Model {
    id: "neoverse-n1",
    name: "Arm Neoverse N1",
    counters: &[FRONTEND_CYCLES, BACKEND_CYCLES],
    formulas: |rates| Formulas {
        level_1: [rates.of(FRONTEND_CYCLES), f64::NAN, f64::NAN, rates.of(BACKEND_CYCLES)],
        level_2: Vec::new(),
    },
    ..ARMV8_4
};

pub(crate) static V1: Model = Model {
    id: "neoverse-v1",
    name: "Arm Neoverse V1",
    width: 8,
    counters: &[FRONTEND_SLOTS, BACKEND_SLOTS, STALLED_SLOTS, RETIRED, SPECULATED, MISPREDICTS],
    formulas: |rates| by_slots(rates, [4.0 * rates.of(MISPREDICTS), 0.0], 0.0),
    ..ARMV8_4
};

fn second_generation(rates: &Rates<'_>, overcount: f64) -> Formulas {
    by_slots(rates, [rates.of(MISPREDICTS), 3.0 * rates.of(MISPREDICTS)], overcount)
}

pub(crate) static V2: Model = Model {
    id: "neoverse-v2",
    name: "Arm Neoverse V2",
    formulas: |rates| second_generation(rates, 0.0),
    ..V1
};

pub(crate) static N2: Model = Model { id: "neoverse-n2", name: "Arm Neoverse N2", width: 5, ..V2 };

/// Up to r0p2 it counts one stalled slot too many in each cycle.
pub(crate) static EARLY_N2: Model = Model {
    id: "neoverse-n2-r0p2",
    name: "Arm Neoverse N2 up to r0p2",
    formulas: |rates| second_generation(rates, 1.0 / rates.width),
    ..N2
};

/// Its count of the front end's stalled slots is wrong (erratum AC03_CPU_29), so that share is the rest.
pub(crate) static AMPERE_ONE: Model = Model {
    id: "ampereone",
    name: "AmpereOne",
    width: 4,
    counters: &[BACKEND_SLOTS, RETIRED, SPECULATED],
    formulas: |rates| {
        let [backend, retiring, issued] =
            [BACKEND_SLOTS, RETIRED, SPECULATED].map(|slots| rates.per_slot(slots));
        Formulas {
            level_1: [1.0 - issued - backend, issued - retiring, retiring, backend],
            level_2: Vec::new(),
        }
    },
    ..ARMV8_4
};

const FLUSH_CYCLES: Counter = raw("stall_frontend_flush", 0x8162);
const FRONTEND_MEMORY: Counter = raw("stall_frontend_membound", 0x8158);
const FRONTEND_CORE: Counter = raw("stall_frontend_cpubound", 0x8160);
const BACKEND_MEMORY: Counter = raw("stall_backend_membound", 0x8164);
const BACKEND_CORE: Counter = raw("stall_backend_cpubound", 0x816a);

pub(crate) static N3: Model = Model {
    id: "neoverse-n3",
    name: "Arm Neoverse N3",
    width: 5,
    counters: &[
        FRONTEND_SLOTS,
        BACKEND_SLOTS,
        STALLED_SLOTS,
        RETIRED,
        SPECULATED,
        FLUSH_CYCLES,
        FRONTEND_CYCLES,
        FRONTEND_MEMORY,
        FRONTEND_CORE,
        BACKEND_CYCLES,
        BACKEND_MEMORY,
        BACKEND_CORE,
    ],
    formulas: |rates| {
        let level_1 @ [frontend, _, _, backend] = by_slots(rates, [rates.of(FLUSH_CYCLES), 0.0], 0.0).level_1;
        let part = |counter, whole| fraction(rates.of(counter), rates.of(whole));
        // Flushes are among the core's front-end stalls, but level 1 has given them to bad speculation.
        let unflushed = |counter| rates.of(counter) - rates.of(FLUSH_CYCLES);
        let level_2 = vec![
            (
                "frontend_memory_bound",
                frontend * fraction(rates.of(FRONTEND_MEMORY), unflushed(FRONTEND_CYCLES)),
            ),
            (
                "frontend_core_bound",
                frontend * fraction(unflushed(FRONTEND_CORE), unflushed(FRONTEND_CYCLES)),
            ),
            ("memory_bound", backend * part(BACKEND_MEMORY, BACKEND_CYCLES)),
            ("core_bound", backend * part(BACKEND_CORE, BACKEND_CYCLES)),
        ];
        Formulas { level_1, level_2 }
    },
    ..ARMV8_4
};

pub(crate) static V3: Model = Model { id: "neoverse-v3", name: "Arm Neoverse V3", width: 10, ..N3 };

const FETCH_BUBBLES: Counter = raw("fetch_bubble", 0x2014);
const INSTRUCTIONS_SPECULATED: Counter = raw("inst_spec", 0x1b);
const EMPTY_FETCH_CYCLES: Counter = raw("fetch_bubble_eq_max", 0x201d);
const FLUSHES: Counter = rare("o3_flush", 0x2013);
const EXECUTION_STALLS: Counter = raw("exe_stall_cycle", 0x7001);
const LOAD_STALLS: Counter = raw("mem_stall_anyload", 0x7004);
const STORE_STALLS: Counter = rare("mem_stall_anystore", 0x7005);

/// Its memory and core bound are shares of cycles, and need not add up to the back end's.
pub(crate) static KUNPENG_920: Model = Model {
    id: "kunpeng-920",
    name: "HiSilicon Kunpeng 920",
    width: 4,
    room: 12,
    counters: &[
        FETCH_BUBBLES,
        INSTRUCTIONS,
        INSTRUCTIONS_SPECULATED,
        EMPTY_FETCH_CYCLES,
        MISPREDICTS,
        FLUSHES,
        EXECUTION_STALLS,
        LOAD_STALLS,
        STORE_STALLS,
    ],
    formulas: |rates| {
        let (frontend, retiring) = (rates.per_slot(FETCH_BUBBLES), rates.per_slot(INSTRUCTIONS));
        let speculation = rates.per_slot(INSTRUCTIONS_SPECULATED) - retiring;
        let mispredicts =
            speculation * fraction(rates.of(MISPREDICTS), rates.of(MISPREDICTS) + rates.of(FLUSHES));
        let level_1 = [frontend, speculation, retiring, 1.0 - frontend - speculation - retiring];
        let mut formulas =
            Formulas::split(level_1, [rates.of(EMPTY_FETCH_CYCLES), mispredicts, f64::NAN, f64::NAN]);
        let memory = rates.of(LOAD_STALLS) + rates.of(STORE_STALLS);
        formulas
            .level_2
            .extend([("memory_bound", memory), ("core_bound", rates.of(EXECUTION_STALLS) - memory)]);
        formulas
    },
    ..ARMV8_4
};
