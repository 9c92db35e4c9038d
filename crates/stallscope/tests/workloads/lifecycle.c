/* With `orphan`, the main thread exits and leaves a thread spinning. With `rename`, it spins under
 * the name argv[3]. With `fork`, a child spins and then runs the program argv[3]. */
#include <pthread.h>
#include <sys/wait.h>
#include "spin.h"
static pthread_t main_thread;
FN void hot(long ms) { SPIN_FOR(ms) }
FN void *survivor(void *ms) {
    pthread_join(main_thread, NULL);
    ready();
    hot((long)ms);
    return NULL;
}
int main(int argc, char **argv) {
    long ms = atol(argv[1]);
    main_thread = pthread_self();
    if (!strcmp(argv[2], "orphan")) {
        pthread_t thread;
        pthread_create(&thread, NULL, survivor, (void *)ms);
        pthread_exit(NULL);
    } else if (!strcmp(argv[2], "rename")) {
        pthread_setname_np(main_thread, argv[3]);
        hot(ms);
    } else if (fork() == 0) {
        hot(ms);
        execl(argv[3], argv[3], argv[1], NULL);
    }
    wait(NULL);
    return argc < 3;
}
