/* Allocates 300,000 bytes and keeps a third, and then starts a program. With GATE set, it first waits for that file. */
#include <stdlib.h>
#include <unistd.h>

static void *volatile sink;

static __attribute__((noipa)) void keep_some(void) { for (int i = 0; i < 300; i++) sink = i % 2 ? malloc(1000) : calloc(10, 100), free(i % 3 ? sink : NULL); }

int main(void) {
    while (getenv("GATE") && access(getenv("GATE"), F_OK)) usleep(10000);
    keep_some();
    return system("exit 0");
}
