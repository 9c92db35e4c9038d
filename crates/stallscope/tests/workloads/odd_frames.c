/* A call that is the last instruction of its function, and assembly whose frame is known only from
 * a register that is neither the stack nor the frame pointer. */
#include "spin.h"
void realigned(unsigned long rounds);
#if defined(__x86_64__)
__asm__(".text\n.globl realigned\n.type realigned,@function\nrealigned:\n.cfi_startproc\n"
        "push %rbx\n.cfi_def_cfa_offset 16\n.cfi_offset rbx,-16\n"
        "mov %rsp,%rbx\n.cfi_def_cfa_register rbx\n"
        "sub $300,%rsp\nand $-64,%rsp\n1: dec %rdi\njnz 1b\n"
        "mov %rbx,%rsp\n.cfi_def_cfa_register rsp\n"
        "pop %rbx\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc\n.size realigned,.-realigned");
#else
__asm__(".text\n.globl realigned\n.type realigned,%function\nrealigned:\n.cfi_startproc\n"
        "mov x9,sp\n.cfi_def_cfa x9,0\nsub sp,sp,#320\n1: subs x0,x0,#1\nb.ne 1b\n"
        "mov sp,x9\n.cfi_def_cfa sp,0\nret\n.cfi_endproc\n.size realigned,.-realigned");
#endif
FN __attribute__((noreturn)) void never_returns(long ms) {
    REPEAT_FOR(ms) realigned(2000000);
    exit(0);
}
FN void ends_in_call(long ms) { never_returns(ms); }
int main(int argc, char **argv) {
    ends_in_call(atol(argv[1]));
    return argc;
}
