/* A library whose constructor makes the first allocation from inside the code for locales, and a program that uses those. */
#include <dlfcn.h>
#include <locale.h>
#include <stdio.h>

#ifdef LIBRARY
__attribute__((constructor)) static void make_locale(void) { newlocale(LC_ALL_MASK, "C.UTF-8", (locale_t)0); }
#else
int main(void) {
    const char *error = dlerror();
    printf("%s, and %s\n", setlocale(LC_ALL, "C.UTF-8"), error ? error : "no error");
}
#endif
