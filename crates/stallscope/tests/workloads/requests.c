/* A server with a thread for each request, none of which runs for a whole sampling period. Every other request begins
 * with page faults, and the rest only compute. It prints how many faults that were. */
#include <pthread.h>
#include <sys/mman.h>
#include "spin.h"
enum { PAGES = 16, PAGE = 1 << 16 };
static long faults;

FN void parse(void) { SPIN(100000) }
FN void respond(void) { SPIN(100000) }
FN void *compute(void *unused) {
    parse(), respond();
    return unused;
}
FN void *fault(void *area) {
    for (int page = 0; page < PAGES; page++, faults++) ((volatile char *)area)[page * PAGE] = 1;
    SPIN(160000)
    return NULL;
}

int main(int argc, char **argv) {
    char *area = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long request = 0; request < atol(argv[1]); request++) {
        pthread_t thread;
        pthread_create(&thread, NULL, request % 2 ? fault : compute, area);
        pthread_join(thread, NULL);
        if (request % 2) madvise(area, PAGES * PAGE, MADV_DONTNEED);
    }
    printf("%ld\n", faults);
    return argc != 2;
}
