//! Intel's efficient cores, which count slots directly.

use crate::{Counter, Formulas, Model, Rates, raw};

const FRONTEND: Counter = raw("topdown_fe_bound.all", 0x71);
const SPECULATION: Counter = raw("topdown_bad_speculation.all", 0x73);
const BACKEND: Counter = raw("topdown_be_bound.all", 0x74);
const FETCH_LATENCY: Counter = raw("topdown_fe_bound.frontend_latency", 0x7271);
const MISPREDICTS: Counter = raw("topdown_bad_speculation.mispredict", 0x0473);
const CORE: Counter = raw("topdown_be_bound.alloc_restrictions", 0x0174);

/// What is not core bound is called memory bound here, though it has other waits for resources too.
fn split(rates: &Rates<'_>, level_1: [f64; 4]) -> Formulas {
    let parts = [
        rates.per_slot(FETCH_LATENCY),
        rates.per_slot(MISPREDICTS),
        f64::NAN,
        level_1[3] - rates.per_slot(CORE),
    ];
    Formulas::split(level_1, parts)
}

const GRACEMONT_RETIRING: Counter = raw("topdown_retiring.all", 0xc2);

pub(crate) static GRACEMONT: Model = Model {
    id: "gracemont",
    name: "Intel Gracemont",
    width: 5,
    room: 6,
    has_instruction_counter: true,
    counters: &[FRONTEND, GRACEMONT_RETIRING, BACKEND, FETCH_LATENCY, MISPREDICTS, CORE],
    formulas: |rates| {
        let [frontend, retiring, backend] =
            [FRONTEND, GRACEMONT_RETIRING, BACKEND].map(|slots| rates.per_slot(slots));
        split(rates, [frontend, 1.0 - frontend - retiring - backend, retiring, backend])
    },
};

const CRESTMONT_RETIRING: Counter = raw("topdown_retiring.all", 0x72);

pub(crate) static CRESTMONT: Model = Model {
    id: "crestmont",
    name: "Intel Crestmont",
    width: 6,
    room: 8,
    counters: &[FRONTEND, SPECULATION, CRESTMONT_RETIRING, BACKEND, FETCH_LATENCY, MISPREDICTS, CORE],
    formulas: |rates| {
        split(rates, [FRONTEND, SPECULATION, CRESTMONT_RETIRING, BACKEND].map(|slots| rates.per_slot(slots)))
    },
    ..GRACEMONT
};

const SKYMONT_COUNTERS: [Counter; 7] = [
    raw("topdown_fe_bound.all_p", 0x019c),
    raw("topdown_bad_speculation.all_p", 0x73),
    raw("topdown_retiring.all_p", 0x02c2),
    raw("topdown_be_bound.all_p", 0x02a4),
    FETCH_LATENCY,
    MISPREDICTS,
    CORE,
];

pub(crate) static SKYMONT: Model = Model {
    id: "skymont",
    name: "Intel Skymont or Darkmont",
    width: 8,
    counters: &SKYMONT_COUNTERS,
    formulas: |rates| split(rates, [0, 1, 2, 3].map(|index| rates.per_slot(SKYMONT_COUNTERS[index]))),
    ..CRESTMONT
};
