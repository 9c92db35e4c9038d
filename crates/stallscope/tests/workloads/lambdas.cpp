// Two lambdas that take a quarter and three quarters of the time. With ADDED, an idle one takes the first's number.
#include <functional>
#include "spin.h"

FN void run(std::function<void()> work) { work(); }

int main() {
#ifdef ADDED
    run([] {});
#endif
    run([] { SPIN_FOR(100); });
    run([] { SPIN_FOR(300); });
}
