// A threaded C++ program with no Python, whose hot loop is inlined twice over.
#include <thread>

#include "job.h"

namespace solver {

INLINE double relax(double seconds) {
    return spin(seconds); // mark: relax
}

template <typename T> struct Grid {
    FRAME T sweep(double seconds) {
        return relax(seconds); // mark: sweep
    }
};

FRAME double solve(double seconds) {
    return Grid<double>().sweep(seconds); // mark: solve
}

FRAME double assemble(double seconds) { return spin(seconds); }

} // namespace solver

FRAME int main() {
    double assembling = 0;
    std::thread helper([&] { assembling = solver::assemble(0.4); });
    double solving = solver::solve(0.8); // mark: main
    helper.join();
    dprintf(1, "result {\"solve\": %f, \"assemble\": %f}\n", solving, assembling);
}
