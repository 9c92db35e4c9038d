/* Runs its arguments without root, in a guest that has no setpriv. They keep the capabilities listed in KEPT. */
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifndef KEPT
#define KEPT
#endif

int main(int argc, char **argv) {
    static const int kept[] = {-1, KEPT};
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {};
    int count = sizeof kept / sizeof *kept;
    for (int i = 1; i < count; i++) sets[kept[i] / 32].inheritable = sets[kept[i] / 32].permitted |= CAP_TO_MASK(kept[i]);
    if (argc < 2 || prctl(PR_SET_KEEPCAPS, 1) || setgid(65534) || setuid(65534) || syscall(SYS_capset, &header, sets)) return 1;
    for (int i = 1; i < count; i++)
        if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, kept[i], 0, 0)) return 1;
    return execv(argv[1], argv + 1);
}
