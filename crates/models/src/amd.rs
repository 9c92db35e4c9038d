//! AMD's cores from Zen 4 on. Slots that went to the core's other thread are a fifth share, which
//! is taken as the rest. Cycles take one of the six counters.

use crate::{Counter, Formulas, Model, Rates, fraction, rare, raw};

const FRONTEND: Counter = raw("de_no_dispatch_per_slot.no_ops_from_frontend", 0x1_0000_01a0);
const BACKEND: Counter = raw("de_no_dispatch_per_slot.backend_stalls", 0x1_0000_1ea0);
const RETIRED: Counter = raw("ex_ret_ops", 0xc1);
const DISPATCHED: Counter = raw("de_src_op_disp.all", 0x07aa);
const MISPREDICTS: Counter = raw("ex_ret_brn_misp", 0xc3);
const WAITING_FOR_LOAD: Counter = raw("ex_no_retire.load_not_complete", 0xa2d6);
const WAITING: Counter = raw("ex_no_retire.not_complete", 0x02d6);
const MICROCODE: Counter = raw("ex_ret_ucode_ops", 0x1_0000_00c2);

fn zen(rates: &Rates<'_>, empty_cycles: Counter, resyncs: Counter) -> Formulas {
    let [frontend, retiring, backend] = [FRONTEND, RETIRED, BACKEND].map(|slots| rates.per_slot(slots));
    let speculation = rates.per_slot(DISPATCHED) - retiring;
    let parts = [
        rates.of(empty_cycles),
        speculation * fraction(rates.of(MISPREDICTS), rates.of(MISPREDICTS) + rates.of(resyncs)),
        rates.per_slot(MICROCODE),
        backend * fraction(rates.of(WAITING_FOR_LOAD), rates.of(WAITING)),
    ];
    let mut formulas = Formulas::split([frontend, speculation, retiring, backend], parts);
    formulas.level_2.push(("smt_contention", 1.0 - formulas.level_1.iter().sum::<f64>()));
    formulas
}

const ZEN_4_EMPTY: Counter = raw("de_no_dispatch_per_slot.no_ops_from_frontend.c6", 0x1_0600_01a0);
const ZEN_4_RESYNCS: Counter = rare("resyncs_or_nc_redirects", 0x96);

pub(crate) static ZEN_4: Model = Model {
    id: "zen4",
    name: "AMD Zen 4",
    width: 6,
    room: 5,
    has_instruction_counter: false,
    counters: &[
        FRONTEND,
        BACKEND,
        RETIRED,
        DISPATCHED,
        ZEN_4_EMPTY,
        MISPREDICTS,
        ZEN_4_RESYNCS,
        WAITING_FOR_LOAD,
        WAITING,
        MICROCODE,
    ],
    formulas: |rates| zen(rates, ZEN_4_EMPTY, ZEN_4_RESYNCS),
};

const ZEN_5_EMPTY: Counter = raw("de_no_dispatch_per_slot.no_ops_from_frontend.c8", 0x1_0800_01a0);
const ZEN_5_RESYNCS: Counter = rare("bp_redirects.resync", 0x019f);

pub(crate) static ZEN_5: Model = Model {
    id: "zen5",
    name: "AMD Zen 5",
    width: 8,
    counters: &[
        FRONTEND,
        BACKEND,
        RETIRED,
        DISPATCHED,
        ZEN_5_EMPTY,
        MISPREDICTS,
        ZEN_5_RESYNCS,
        WAITING_FOR_LOAD,
        WAITING,
        MICROCODE,
    ],
    formulas: |rates| zen(rates, ZEN_5_EMPTY, ZEN_5_RESYNCS),
    ..ZEN_4
};
