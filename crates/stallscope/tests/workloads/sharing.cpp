// Two threads that use neighbouring members through the standard library, until they are killed.
#include <array>
#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <string>
#include <thread>

struct alignas(128) Stats { std::atomic<long> hits, misses; };
struct alignas(128) Locks { std::mutex left, right; };
struct alignas(128) Slot { std::atomic<int> count; };
struct Server { char name[128]; Stats stats; };

alignas(128) static std::array<std::atomic<int>, 8> counts;
static std::array<Slot, 2> padded;
static Locks locks;

__attribute__((noipa)) void count_hits(Server &server) { for (;;) server.stats.hits.fetch_add(1, std::memory_order_relaxed); }
__attribute__((noipa)) void count_misses(Server &server) { for (;;) server.stats.misses.fetch_add(1, std::memory_order_relaxed); }
__attribute__((noipa)) void count(std::atomic<int> &counter) { for (;;) ++counter; }
__attribute__((noipa)) void guard(std::mutex &lock) { for (;;) std::lock_guard<std::mutex> held(lock); }

int main(int, char **argv) {
    std::string mode = argv[1];
    auto server = std::make_unique<Server>();
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    auto work = [&](int id) {
        cpu_set_t one;
        CPU_ZERO(&one);
        for (int cpu = 0, nth = id; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
        if (mode == "heap") id ? count_misses(*server) : count_hits(*server);
        if (mode == "array") count(counts[2 + id]);
        if (mode == "padded") count(padded[id].count);
        if (mode == "mutexes") guard(id ? locks.right : locks.left);
    };
    std::thread first(work, 0), second(work, 1);
    std::puts("ready");
    std::fflush(stdout);
    first.join();
}
