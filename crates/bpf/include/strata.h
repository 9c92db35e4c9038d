/* Choosing among things in a sequence, each with a probability of its own.
 *
 * Their probabilities are laid end to end, and each stretch of CERTAIN, a stratum, has one point at a random place. A
 * thing is chosen if it covers a point. Taking every n-th would fall into step with things that alternate, and an
 * independent choice for each would make the number that is chosen vary. */
#pragma once
#include "bpf.h"

enum { CERTAIN_BITS = 30, CERTAIN = 1 << CERTAIN_BITS };

/* The next point is at `offset` in its stratum, and so far `ahead`. */
struct strata { u32 offset, ahead; };

INLINE void begin_strata(struct strata *strata) { strata->ahead = strata->offset = random() % CERTAIN; }

/* Steps over a thing whose `probability` is less than CERTAIN. Returns how many points it covers. */
INLINE u32 cross(struct strata *strata, u32 probability) {
    u32 points = 0;
    for (; points < 2 && strata->ahead < probability; points++) {
        u32 offset = random() % CERTAIN;
        strata->ahead += CERTAIN - strata->offset + offset, strata->offset = offset;
    }
    strata->ahead -= probability;
    return points;
}
