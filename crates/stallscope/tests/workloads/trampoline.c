/* Calls `work` through generated code without a frame pointer: CPython's trampoline for x86-64. With `table` it
 * describes that in a jitdump, with an unwind table. With PYTHON it passes for that interpreter. */
#include <stdint.h>
#include <sys/mman.h>
#include "spin.h"
/* sub $8,%rsp; call *%rcx; add $8,%rsp; ret */
static const unsigned char CODE[] = {0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3};
static const unsigned char EH_FRAME[] = {
    /* On entry the frame's address is rsp + 8, and the return address lies just below that. */
    20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
    /* It is rsp + 16 from byte 4 to byte 10. */
    20, 0, 0, 0, 28, 0, 0, 0, 0xd0, 0xff, 0xff, 0xff, sizeof CODE, 0, 0, 0, 0, 0x44, 0x0e, 16, 0x46, 0x0e, 8, 0};

#ifdef PYTHON
void Py_Initialize(void) {}
#endif

static void describe(void *code) {
    char path[64], name[8] = "bridge";
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w+");
    uint32_t header[10] = {0x4A695444, 1, sizeof header, 0, 0, getpid()};
    uint64_t table[5] = {(sizeof table + sizeof EH_FRAME) << 32 | 4, 0, sizeof EH_FRAME};
    uint64_t load[7] = {(sizeof load + sizeof name) << 32, 0, 0, (uintptr_t)code, (uintptr_t)code, sizeof CODE};
    fwrite(header, sizeof header, 1, dump);
    fwrite(table, sizeof table, 1, dump);
    fwrite(EH_FRAME, sizeof EH_FRAME, 1, dump);
    fwrite(load, sizeof load, 1, dump);
    fwrite(name, sizeof name, 1, dump);
    fflush(dump);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
}

FN void work(void) { SPIN(400000); }

FN void run(void *code, long ms) { REPEAT_FOR(ms) ((void (*)(long, long, long, void *))code)(0, 0, 0, work); }

int main(int argc, char **argv) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, CODE, sizeof CODE);
    if (argc > 2) describe(code);
    run(code, atol(argv[1]));
    return 0;
}
