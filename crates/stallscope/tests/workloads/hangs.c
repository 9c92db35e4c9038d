/* Leaves one request by a jump, and idles. The next one does not return while its parent lives. */
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include "spin.h"
static jmp_buf out;

FN void request(int is_aborted) {
    if (is_aborted) longjmp(out, 1);
    sleep(60);
    NO_TAIL_CALL;
}

int main(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!setjmp(out)) request(1);
    sleep(5), request(0);
}
