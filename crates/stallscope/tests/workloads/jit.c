/* Runs a loop in anonymous memory. With `map` it names that in a perf map. With `dump` it writes a
 * jitdump, and halfway through gives the same address another name. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include "spin.h"
#if defined(__x86_64__)
/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
/* stp x29,x30,[sp,#-16]!; mov x29,sp; 1: subs x0,x0,#1; b.ne 1b; ldp x29,x30,[sp],#16; ret */
static const uint32_t LOOP[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

static void announce(FILE *dump, void *code, const char *name) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct { uint32_t kind, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, length, index; } record = {
        0, sizeof record + strlen(name) + 1 + sizeof LOOP, now.tv_sec * 1000000000ull + now.tv_nsec,
        getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, sizeof LOOP, now.tv_nsec};
    fwrite(&record, sizeof record, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(LOOP, sizeof LOOP, 1, dump);
    fflush(dump);
}

FN void run(void *code, long ms) { REPEAT_FOR(ms) ((void (*)(long))code)(2000000); }

int main(int argc, char **argv) {
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, LOOP, sizeof LOOP);
    __builtin___clear_cache(code, code + sizeof LOOP);
    if (!strcmp(argv[2], "map")) {
        snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx %zx generated loop\n", (unsigned long)code, sizeof LOOP);
        fclose(map);
    } else if (!strcmp(argv[2], "dump")) {
        snprintf(path, sizeof path, "jit-%d.dump", getpid());
        FILE *dump = fopen(path, "w+");
        uint32_t header[10] = {0x4A695444, 1, sizeof header, 0, 0, getpid()};
        fwrite(header, sizeof header, 1, dump);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
        announce(dump, code, "first");
        run(code, atol(argv[1]));
        announce(dump, code, "second");
    }
    printf("%lx\n", (unsigned long)code);
    fflush(stdout);
    run(code, atol(argv[1]));
    return argc != 3;
}
