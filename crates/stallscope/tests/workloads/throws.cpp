// Half of the calls are left by an exception, and each runs a destructor on the way.
#include <stdexcept>

#include "spin.h"

namespace app {

static int destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

FN int may_throw(int round) {
    Guard guard;
    if (round % 2) throw std::runtime_error("odd");
    return round;
}

FN int may_throw(const char* text) { return text[0]; }

FN int catches(int round) {
    try {
        return may_throw(round) + may_throw("");
    } catch (const std::runtime_error&) {
        return -1;
    }
}

}  // namespace app

int main() {
    int sum = 0;
    for (int round = 0; round < 100; round++) sum += app::catches(round);
    printf("%d, %d destroyed\n", sum, app::destroyed);
}
