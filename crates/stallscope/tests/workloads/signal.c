/* Spins in a signal handler, which runs on a stack of its own if there is a second argument. */
#include <signal.h>
#include <sys/time.h>
#include "spin.h"
static long ms;
static volatile int handled;
FN void hot(void) { SPIN_FOR(ms) }
FN void handler(int signal) { hot(); handled = signal; }
FN void interrupted(void) { while (!handled) {} }
int main(int argc, char **argv) {
    ms = atol(argv[1]);
    stack_t own = {.ss_sp = calloc(1, 1 << 20), .ss_size = 1 << 20};
    sigaltstack(&own, NULL);
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = argc > 2 ? SA_ONSTACK : 0}, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    interrupted();
    NO_TAIL_CALL;
}
