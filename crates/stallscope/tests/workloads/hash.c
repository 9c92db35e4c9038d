/* Has a kernel module hash data. */
#include <linux/if_alg.h>
#include <sys/socket.h>
#include "spin.h"
FN void digest(int hash) {
    static char data[1 << 16];
    if (write(hash, data, sizeof data) < 0 || read(hash, data, 64) < 0) exit(1);
}
int main(int argc, char **argv) {
    struct sockaddr_alg whirlpool = {.salg_family = AF_ALG, .salg_type = "hash", .salg_name = "wp512"};
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    if (bind(algorithm, (void *)&whirlpool, sizeof whirlpool)) return 1;
    int hash = accept(algorithm, NULL, NULL);
    REPEAT_FOR(atol(argv[1])) digest(hash);
    return argc != 2;
}
