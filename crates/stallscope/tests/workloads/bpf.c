/* Once the test says so, loads a BPF program and has the kernel run it over and over. */
#include <linux/bpf.h>
#include <sys/syscall.h>
#include "spin.h"
#define LENGTH 3000
int main(int argc, char **argv) {
    static struct bpf_insn code[LENGTH];
    char packet[64] = {0};
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    for (int i = 1; i < LENGTH - 1; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    ready();
    await_line();
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = LENGTH, .insns = (unsigned long)code,
                           .license = (unsigned long)"Dual MIT/GPL", .prog_name = "latecomer"};
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    REPEAT_FOR(atol(argv[1])) {
        union bpf_attr run = {.test = {.prog_fd = program, .data_size_in = sizeof packet, .data_in = (unsigned long)packet, .repeat = 1000}};
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return perror("bpf"), 1;
    }
    return argc != 2;
}
