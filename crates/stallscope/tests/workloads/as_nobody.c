/* Runs its arguments without root, in a guest that has no setpriv. */
#include <unistd.h>
int main(int argc, char **argv) { return argc < 2 || setgid(65534) || setuid(65534) || execv(argv[1], argv + 1); }
