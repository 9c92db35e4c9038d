/* Calls assembly that has neither unwind tables nor a frame pointer: directly, and then through a pointer. */
#include "spin.h"
__asm__(".type bare, @function; bare: push %rbx; 1: dec %rdi; jnz 1b; pop %rbx; ret; .size bare, . - bare");
void bare(long rounds);
void (*volatile pointer)(long) = bare;

FN void direct(void) { bare(1000000); NO_TAIL_CALL; }
FN void indirect(void) { pointer(1000000); NO_TAIL_CALL; }

int main(int argc, char **argv) {
    /* One after the other, because turns of about a millisecond can fall into step with the samples. */
    REPEAT_FOR(atol(argv[1]) / 2) direct();
    REPEAT_FOR(atol(argv[1]) / 2) indirect();
    return argc != 2;
}
