/* Serves short requests with pauses between them. One of them takes 100 ms. */
#include "spin.h"

FN void rebuild_index(void) { SPIN_FOR(100); }

FN void request(int is_slow) {
    SPIN(200000);
    if (is_slow) rebuild_index();
    NO_TAIL_CALL;
}

int main(void) {
    for (int count = 0; count < 500; count++) request(count == 300), usleep(1000);
}
