/* Replaces the page of one function with an anonymous copy, as libraries for huge pages do. */
#include <sys/mman.h>
#include "spin.h"
#define SPAN 65536
FN __attribute__((aligned(SPAN), section(".text.moved"))) void moved(void) { SPIN(400000) }
FN __attribute__((aligned(SPAN), section(".text.moved"))) void after_moved(void) { NO_TAIL_CALL; }
int main(int argc, char **argv) {
    void *copy = mmap(NULL, SPAN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, (void *)moved, SPAN);
    if (mremap(copy, SPAN, SPAN, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)moved) == MAP_FAILED) return 1;
    mprotect((void *)moved, SPAN, PROT_READ | PROT_EXEC);
    ready();
    REPEAT_FOR(atol(argv[1])) moved();
    return argc != 2;
}
