/* Another preloaded library, which counts swaps. It finds the real function through HANDLE. */
#include <dlfcn.h>
#include <stdio.h>

static int swaps;

unsigned eglSwapBuffers(void *display, void *surface) {
    swaps++;
    return ((__typeof__(&eglSwapBuffers))dlsym(HANDLE, "eglSwapBuffers"))(display, surface);
}

int getpid(void) { return ((int (*)(void))dlsym(RTLD_NEXT, "getpid"))(); }

__attribute__((destructor)) static void report(void) {
    if (swaps && getpid()) printf("%d swaps\n", swaps);
}
