/* The native method of Shares.java, which calls back into that. */
#include <jni.h>

__attribute__((noinline)) void call_java(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "calledBack", "()V"));
    __asm__ volatile("");
}

JNIEXPORT void Java_Shares_sort(JNIEnv *env, jclass class) {
    call_java(env, class);
    __asm__ volatile("");
}
