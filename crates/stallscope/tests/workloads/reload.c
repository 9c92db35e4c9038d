/* Calls into ./plugin.so, unloads it, has argv[2] run, and does the same again. */
#include <dlfcn.h>
#include "spin.h"
int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        ((void (*)(long))dlsym(plugin, "outer"))(atol(argv[1]));
        dlclose(plugin);
        if (system(argv[2])) return 1;
    }
    return argc != 3;
}
