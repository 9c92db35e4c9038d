// Allocates as the first argument says. With GATE set, it says `ready` and waits for that file before it begins.
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <malloc.h>
#include <map>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

#define FN extern "C" __attribute__((noipa))
#define CHECK(condition) if (!(condition)) std::printf("failed: %s\n", #condition), std::exit(1)

static void *volatile sink;
static unsigned long leaked, churned;

static unsigned next(unsigned &state) { return (state = state * 1103515245 + 12345) >> 8; }

FN void leak(size_t size) { sink = std::malloc(size), leaked += size; }

FN void churn(size_t size, int form) {
    churned += size;
    if (form == 0) std::free(sink = std::malloc(size));
    else if (form == 1) delete[] static_cast<char *>(sink = new char[size]);
    else std::free(sink = std::calloc(size, 1));
    sink = nullptr;
}

static void leak_and_churn(long rounds, int pause) {
    unsigned state = 1;
    for (long round = 0; round < rounds; round++) {
        leak(16 + next(state) % 2000);
        for (int block = 0; block < 10; block++) churn(16 + next(state) % 2000, block % 3);
        if (pause) usleep(pause);
    }
    std::printf("%lu %lu\n", leaked, churned);
}

static double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Leaks so many megabytes in each second, and churns 100, however little of a CPU it gets.
static void leak_evenly(double rate) {
    for (double start = seconds();; usleep(2000)) {
        while (leaked < 1e6 * rate * (seconds() - start)) leak(1000);
        while (churned < 100e6 * (seconds() - start)) churn(1000, 0);
    }
}

// Each keeps one block of 3,072 bytes and frees another. No call that succeeds may change errno.
// Each stores 5 MB a second: in a vector, or in a cache of 20 MB that is full from the start.
FN void append(std::vector<char> &all) { all.insert(all.end(), 2500, 1); }
FN void replace(void *&entry) { std::free(entry), std::memset(entry = std::malloc(2500), 1, 2500); }

static void store(bool is_cache) {
    std::vector<char> all;
    std::vector<void *> cache(is_cache ? 8000 : 0);
    for (void *&entry : cache) replace(entry);
    size_t count = 0;
    for (double start = seconds();; usleep(2000))
        for (; count < 2000 * (seconds() - start); count++) is_cache ? replace(cache[count % cache.size()]) : append(all);
}

#define FORM(name, alignment, allocate, release)                                                     \
    FN void by_##name() {                                                                            \
        for (volatile int is_kept = 0; is_kept < 2; is_kept = is_kept + 1) {                         \
            errno = EDOM;                                                                            \
            void *block = sink = allocate;                                                           \
            CHECK(block && errno == EDOM && reinterpret_cast<uintptr_t>(block) % alignment == 0);    \
            if (!is_kept) release;                                                                   \
        }                                                                                            \
    }
struct alignas(256) Aligned { char bytes[3072]; };
static void *volatile nothing;

FORM(plain, 16, std::malloc(3072), std::free(block))
FORM(zeroed, 16, std::calloc(3, 1024), std::free(block))
FORM(resized, 16, std::realloc(nothing, 3072), std::free(block))
FORM(resized_array, 16, reallocarray(nothing, 3, 1024), std::free(block))
FORM(memalign, 512, memalign(512, 3072), std::free(block))
FORM(aligned, 1024, std::aligned_alloc(1024, 3072), std::free(block))
FORM(posix_memalign, 128, ({ void *out = nullptr; CHECK(!posix_memalign(&out, 128, 3072)); out; }), std::free(block))
FORM(page, 4096, valloc(3072), std::free(block))
FORM(new, 16, operator new(3072), operator delete(block, 3072))
FORM(new_array, 16, new (std::nothrow) char[3072], delete[] static_cast<char *>(block))
FORM(new_aligned, 256, new Aligned, delete static_cast<Aligned *>(block))

FN void by_growing() {
    for (size_t size = 1024; size <= 3072; size += 1024) sink = std::realloc(size > 1024 ? sink : nothing, size);
}

// Maps 4 MiB, of which 3 stay.
FN void by_mmap() {
    const size_t mebibyte = 1 << 20;
    auto *start = static_cast<char *>(mmap(nullptr, 3 * mebibyte, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    CHECK(!munmap(start, mebibyte) && mremap(start + mebibyte, 2 * mebibyte, 3 * mebibyte, MREMAP_MAYMOVE) != MAP_FAILED);
    sink = mmap(nullptr, 64 * mebibyte, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

FN void in_coroutine() { sink = std::malloc(3072); }
FN void xmalloc(size_t size) { sink = std::malloc(size); }
FN void in_thread() { xmalloc(3072), sink = nullptr; }
FN void deep_in_thread(int depth) {
    volatile char frame[2000] = {};
    if (depth) deep_in_thread(depth - 1 + frame[0]);
    else sink = std::malloc(3072);
    frame[1] = 1;
}
FN void in_child() { sink = std::malloc(3072); }
FN void after_exec() { sink = std::malloc(3072); }

static void fail_to_allocate() {
    volatile size_t too_much = SIZE_MAX / 2;
    errno = 0;
    CHECK(!std::malloc(too_much) && errno == ENOMEM && !std::calloc(too_much, 4));
    // mimalloc is written in C, and aborts.
    if (dlsym(RTLD_DEFAULT, "mi_malloc")) return;
    try {
        sink = new char[too_much];
        CHECK(!"new has thrown");
    } catch (const std::bad_alloc &) {
    }
}

static void forms(char **argv) {
    fail_to_allocate();
    for (auto form : {by_plain, by_zeroed, by_resized, by_resized_array, by_memalign, by_aligned, by_posix_memalign, by_page,
                      by_new, by_new_array, by_new_aligned, by_growing, by_mmap})
        form();
    // Nothing can be read beyond this stack.
    auto *stack = static_cast<char *>(mmap(nullptr, 1 << 17, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(stack, 1 << 16, PROT_READ | PROT_WRITE);
    ucontext_t own, other;
    getcontext(&other);
    other.uc_stack = {stack, 0, 1 << 16}, other.uc_link = &own;
    makecontext(&other, in_coroutine, 0);
    swapcontext(&own, &other);
    std::thread(in_thread).join();
    std::thread(deep_in_thread, 100).join();
    if (fork() == 0) {
        // Probes reach a child a moment after its birth.
        if (getenv("GATE")) usleep(1500000);
        in_child();
        unsetenv("GATE");
        execl(argv[0], argv[0], "after-exec", nullptr);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

// Threads build and take apart each other's strings. The sum does not depend on their order.
static void exchange(long rounds) {
    std::mutex lock;
    std::map<unsigned, std::string> shelf;
    std::atomic<unsigned long> sum;
    sum = 0;
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < 4; seed++) {
        threads.emplace_back([&, seed] {
            for (unsigned state = seed, round = 0; round < rounds; round++) {
                std::string text(20 + next(state) % 3000, 'a' + round % 26);
                { std::lock_guard<std::mutex> held(lock); text.swap(shelf[next(state) % 5000]); }
                sum += std::hash<std::string>()(text) * !text.empty();
            }
        });
    }
    for (auto &thread : threads) thread.join();
    for (auto &[_, text] : shelf) sum += std::hash<std::string>()(text);
    std::printf("%lu\n", sum.load());
}

// Does little but allocate: blocks of 16 to 512 bytes, of which a thousand are live at a time.
FN void allocate_only(long rounds) {
    static char *blocks[1024];
    unsigned state = 1;
    double start = seconds();
    for (long round = 0; round < rounds; round++) {
        char *&block = blocks[round % 1024];
        std::free(block);
        *(block = static_cast<char *>(std::malloc(16 + next(state) % 497))) = 1;
    }
    std::printf("%f\n", seconds() - start);
}

FN void build_up(std::vector<void *> &blocks) { for (auto &block : blocks) block = std::malloc(1000); }

// 100 MB are live for a moment, long before the end.
static void peak() {
    std::vector<void *> blocks(100000);
    build_up(blocks);
    for (void *block : blocks) std::free(block);
    leak_and_churn(20000, 0);
}

int main(int argc, char **argv) {
    std::string mode = argv[1];
    const char *gate = getenv("GATE");
    if (gate) std::puts("ready"), std::fflush(stdout);
    while (gate && access(gate, F_OK)) usleep(1000);
    if (mode == "leak") leak_and_churn(std::atol(argv[2]), argc > 3 ? std::atoi(argv[3]) : 0);
    if (mode == "leak-evenly") leak_evenly(std::atof(argv[2]));
    if (mode == "vector" || mode == "cache") store(mode == "cache");
    if (mode == "forms") forms(argv);
    if (mode == "after-exec") after_exec();
    if (mode == "exchange") exchange(std::atol(argv[2]));
    if (mode == "loop") allocate_only(std::atol(argv[2]));
    if (mode == "peak") peak();
}
