/* The source of seeds/module, and of seeds/unwind apart from `go`. */
struct pair { _Atomic long hits; struct { char tag; int count; } slots[4]; };
struct pair stats;
static inline void bump(struct pair *pair, int index) { pair->slots[index].count++; pair->hits++; }
__attribute__((noinline)) void leaf(struct pair *pair, int n) { while (n--) bump(pair, n & 3); }
__attribute__((noinline)) int sized(int n) { volatile char room[n]; room[0] = 1; leaf(&stats, n); return room[0]; }
__attribute__((noinline)) int aligned(int n) { _Alignas(64) volatile char a[64]; volatile char b[n]; a[0] = b[0] = 1; return sized(n) + a[0]; }
void _start(void) { for (;;) stats.slots[2].count += aligned(9); }
