// Spends 50%, 30% and 20% of its time in a template and two overloads. The loop is inlined.
#include "spin.h"

namespace geo {
[[gnu::always_inline]] inline void churn(unsigned long n) { SPIN(n) }

template <class T>
struct Mesh {
    FN void refine(unsigned long n) const { churn(n); }
};

FN void area(long n) { churn(n); }
FN void area(double n) { churn(static_cast<unsigned long>(n)); }
}  // namespace geo

int main(int, char** argv) {
    REPEAT_FOR(atol(argv[1])) {
        long unit = 4000 + rand() % 8000;
        geo::Mesh<float>().refine(50 * unit);
        geo::area(30 * unit);
        geo::area(20.0 * unit);
    }
}
