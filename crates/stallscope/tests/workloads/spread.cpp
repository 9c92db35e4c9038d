// Two threads on two CPUs work on as many objects as the second argument says, in the way that the first says, until they
// are killed.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <pthread.h>
#include <string>
#include <thread>
#include <vector>

#define FN __attribute__((noipa))

struct alignas(64) Conn { std::atomic<long> rx, tx; };
struct Padded { alignas(64) std::atomic<long> rx; alignas(64) std::atomic<long> tx; };
struct Server { std::string name; std::vector<Conn> conns; std::vector<Padded> padded; };
struct Counter { std::atomic<long> count; };
struct __attribute__((packed, aligned(64))) Header { char start[60]; volatile long length; char gap[4]; volatile long flags; };

static Header header;
static void *volatile scratch;
alignas(64) static std::atomic<unsigned long> produced;
alignas(64) static std::atomic<unsigned long> consumed;

static size_t pick(unsigned &state, size_t count) { return (state = state * 1103515245 + 12345) / 256 % count; }

FN void receive(Server &server, size_t count) { for (unsigned state = 1;;) server.conns[pick(state, count)].rx++; }
FN void transmit(Server &server, size_t count) { for (unsigned state = 7;;) server.conns[pick(state, count)].tx++; }

FN void count_padded(Server &server, size_t count, int id) {
    for (unsigned state = id;;) id ? server.padded[pick(state, count)].tx++ : server.padded[pick(state, count)].rx++;
}

FN void count_own(Server &server, size_t count, int id) {
    for (unsigned state = id;;) id ? server.conns[pick(state, count / 2) * 2].tx++ : server.conns[pick(state, count / 2) * 2 + 1].rx++;
}

// The objects go round in a ring, and each thread works so many `times` on one before it passes that on. 0 is from 1 to 4.
FN void pass_on(Server &server, size_t count, int id, int times) {
    unsigned state = id;
    for (unsigned long turn = 0;; turn++) {
        while (id ? turn >= produced.load(std::memory_order_acquire) : turn >= consumed.load(std::memory_order_acquire) + count) {}
        Conn &conn = server.conns[turn % count];
        for (int left = times ? times : 1 + pick(state, 1 << 20) / (1 << 18); left > 0; left--) id ? conn.tx++ : conn.rx++;
        (id ? consumed : produced).store(turn + 1, std::memory_order_release);
    }
}

FN void receive_in_order(Server &server) { for (;;) for (Conn &conn : server.conns) conn.rx++; }
FN void transmit_in_order(Server &server) { for (;;) for (Conn &conn : server.conns) conn.tx++; }

// The threads swap their tasks every 20 ms, as those of a pool may.
FN void take_either(Server &server, size_t count, int id) {
    for (unsigned state = id;;) {
        bool sends = (std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(20) + id) % 2;
        for (int round = 0; round < 200 && sends; round++) server.conns[pick(state, count)].tx++;
        for (int round = 0; round < 200 && !sends; round++) server.conns[pick(state, count)].rx++;
    }
}

FN void count_both(Server &server, size_t count, int id) {
    for (unsigned state = id;;) server.conns[pick(state, count)].rx++, server.conns[pick(state, count)].tx++;
}

FN void count_alone(Counter &counter) { for (;;) counter.count++; }
FN void count_each(std::vector<Counter *> &own) { for (unsigned state = 1;;) own[pick(state, own.size())]->count++; }
FN void set_length() { for (;;) header.length = header.length + 1; }
FN void set_flags() { for (;;) header.flags = header.flags + 1; }

FN Counter *make_counter() { return new Counter(); }

int main(int, char **argv) {
    std::string mode = argv[1];
    size_t count = std::atol(argv[2]);
    auto server = std::make_unique<Server>(Server{"", std::vector<Conn>(count), std::vector<Padded>(count)});
    // So much comes before the counters that few blocks as small as they are would be sampled.
    for (int round = 0; round < 2000000 && mode == "neighbours"; round++) std::free(scratch = std::malloc(1000));
    std::vector<Counter *> counters[2];
    for (auto &own : counters) own.reserve(count);
    while (counters[0].size() < count) {
        Counter *one = make_counter(), *other = make_counter();
        while (reinterpret_cast<uintptr_t>(one) / 64 != reinterpret_cast<uintptr_t>(other) / 64) one = other, other = make_counter();
        counters[0].push_back(one), counters[1].push_back(other);
    }
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    auto work = [&](int id) {
        cpu_set_t one;
        CPU_ZERO(&one);
        for (int cpu = 0, nth = id; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
        if (mode == "spread") id ? transmit(*server, count) : receive(*server, count);
        if (mode == "same") receive(*server, count);
        if (mode == "in-order") id ? transmit_in_order(*server) : receive_in_order(*server);
        if (mode == "moving") take_either(*server, count, id);
        if (mode == "both") count_both(*server, count, id);
        if (mode == "handed-unevenly") pass_on(*server, count, id, 0);
        if (mode == "padded") count_padded(*server, count, id);
        if (mode == "own") count_own(*server, count, id);
        if (mode == "handed") pass_on(*server, count, id, 1);
        if (mode == "handed-slowly") pass_on(*server, count, id, 200);
        if (mode == "neighbours") count == 1 ? count_alone(*counters[id][0]) : count_each(counters[id]);
        if (mode == "straddling") id ? set_flags() : set_length();
    };
    std::thread first(work, 0), second(work, 1);
    std::puts("ready");
    std::fflush(stdout);
    first.join();
}
