/* With LIBRARY, a library whose work is in a static function of that name. Otherwise a program that maps such
 * libraries straight from the archive argv[2], each given by its offset and that of its `entry`. */
#include <fcntl.h>
#include <sys/mman.h>
#include "spin.h"
#ifdef LIBRARY
static FN void LIBRARY(void) { SPIN(400000); }
void entry(void) { LIBRARY(); NO_TAIL_CALL; }
#else
int main(int argc, char **argv) {
    for (int at = 3; at < argc; at += 2) {
        char *code = mmap(NULL, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[2], O_RDONLY), atol(argv[at]));
        REPEAT_FOR(atol(argv[1])) ((void (*)(void))(code + strtol(argv[at + 1], NULL, 16)))();
    }
    return 0;
}
#endif
