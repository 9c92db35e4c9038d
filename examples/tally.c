/* Two threads count, and the main thread then checks the sum. -DAPART gives each counter a cache line of its own. */
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>

enum { ROUNDS = 60000000 };

static struct {
    alignas(64) atomic_long words;
#ifdef APART
    alignas(64)
#endif
    atomic_long numbers;
} tally;

static void *count_words(void *unused) {
    for (int i = 0; i < ROUNDS; i++) tally.words++;
    return unused;
}

static void *count_numbers(void *unused) {
    for (int i = 0; i < ROUNDS; i++) tally.numbers++;
    return unused;
}

__attribute__((noinline)) static unsigned long checksum(unsigned long sum) {
    for (int i = 0; i < 4 * ROUNDS; i++) sum = sum * 31 + (sum >> 7);
    return sum;
}

int main(void) {
    pthread_t words, numbers;
    pthread_create(&words, NULL, count_words, NULL);
    pthread_create(&numbers, NULL, count_numbers, NULL);
    pthread_join(words, NULL);
    pthread_join(numbers, NULL);
    printf("%lx\n", checksum(tally.words + tally.numbers));
}
