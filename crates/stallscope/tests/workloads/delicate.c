/* Does what the first argument says, each of which a careless preloaded library would break, and prints `ok`. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { PART = 256 << 10 };
static void *volatile sink;
static ucontext_t thread, coroutine;
static char *parts;

static void allocate_and_yield(void) { for (;;) free(sink = malloc(1000)), swapcontext(&coroutine, &thread); }

/* Its stack is the last of three parts of one mapping, and the coroutine's is the first. */
static void *without_guard(void *unused) {
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = parts, .ss_size = PART};
    makecontext(&coroutine, allocate_and_yield, 0);
    swapcontext(&thread, &coroutine);
    munmap(parts + PART, PART);
    swapcontext(&thread, &coroutine);
    return unused;
}

static __attribute__((noipa)) void lose(void) { for (int i = 0; i < 10; i++) sink = malloc(100), sink = NULL; }

int main(int argc, char **argv) {
    free(sink = malloc(argc));
    if (!strcmp(argv[1], "unguarded")) {
        pthread_attr_t attributes;
        pthread_t id;
        parts = mmap(NULL, 3 * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_init(&attributes), pthread_attr_setstack(&attributes, parts + 2 * PART, PART);
        pthread_create(&id, &attributes, without_guard, NULL), pthread_join(id, NULL);
    } else if (!strcmp(argv[1], "strict")) {
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return 1;
    } else if (!strcmp(argv[1], "filter")) {
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_gettid, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, rules})) return 1;
    }
    lose();
    if (write(1, "ok\n", 3) == 3 && !strcmp(argv[1], "strict")) syscall(SYS_exit, 0);
}
