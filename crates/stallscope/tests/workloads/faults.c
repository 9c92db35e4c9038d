/* One thread causes page faults while another only spins. With a second argument it waits for the
 * test first. Both threads are born after that. */
#include <pthread.h>
#include <sys/mman.h>
#include "spin.h"
#define BYTES (1 << 18)
#define AREA (256L << 20)
FN void touch(volatile char *pages) {
    for (long at = 0; at < BYTES; at += 4096) {
        pages[at] = 1;
        SPIN(30000)
    }
}
FN void *faulter(void *ms) {
    char *area = mmap(NULL, AREA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long used = 0;
    madvise(area, AREA, MADV_NOHUGEPAGE);
    REPEAT_FOR((long)ms) {
        touch(area + used);
        used = (used + BYTES) % AREA;
        if (used == 0) madvise(area, AREA, MADV_DONTNEED);
    }
    return NULL;
}
FN void *spinner(void *ms) {
    SPIN_FOR((long)ms)
    return NULL;
}
int main(int argc, char **argv) {
    pthread_t threads[2];
    if (argc > 2) ready(), await_line();
    pthread_create(&threads[0], NULL, faulter, (void *)atol(argv[1]));
    pthread_create(&threads[1], NULL, spinner, (void *)atol(argv[1]));
    return pthread_join(threads[0], NULL) || pthread_join(threads[1], NULL);
}
