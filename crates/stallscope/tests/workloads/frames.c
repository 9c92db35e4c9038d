/* Frames whose contents are known. The arguments are a mode and a kind of context. */
#include <pthread.h>
#include "gl.h"

enum { FRAMES = 30 };
static const char *mode, *kind;

static int is(const char *name) { return !strcmp(mode, name); }

static long now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

FN void hitch(void) { SPIN_FOR(200); }

/* Frame n has (n % 3 + 1) * factor squares. */
static void *count(void *factor) {
    open_gl(kind, 0);
    is("unswapped") ? glFinish() : swap();
    for (int frame = 0; frame < FRAMES; frame++) {
        for (int part = 0; part <= frame % 3; part++) {
            squares((long)factor);
            if (is("released")) eglMakeCurrent(display, NULL, NULL, NULL), eglMakeCurrent(display, surface, surface, context);
        }
        if (is("hitch") && frame == 20) hitch();
        if (!is("unfinished")) glFinish();
        if (!is("unswapped")) swap();
    }
    if (!is("unfinished") && !is("unswapped")) glFinish();
    CHECK(glGetError() == GL_NO_ERROR);
    close_gl();
    return NULL;
}

/* Prints all that it can see of the state that a layer might disturb. Each frame has two squares. */
static void meddle(void) {
    GLuint buffer, value, own, pixels[64 * 64];
    GLint state;
    open_gl(kind, 1);
    glGenBuffers(1, &buffer);
    swap();
    glGenQueries(1, &own);
    for (int frame = 0; frame < 12; frame++) {
        /* A compatibility context may use names that it never generated. */
        GLuint name = !strcmp(kind, "core") ? own : frame + 1;
        GLenum target = (GLenum[]){0, GL_SAMPLES_PASSED, 0, GL_ANY_SAMPLES_PASSED, GL_VERTICES_SUBMITTED, GL_TIME_ELAPSED}[frame % 6];
        if (!strcmp(kind, "core")) glGenQueries(1, &name);
        glGetQueryiv(GL_SAMPLES_PASSED, GL_CURRENT_QUERY, &state);
        printf("current %d\n", state);
        squares(1);
        if (target) glBeginQuery(target, name);
        squares(1);
        if (target) {
            glEndQuery(target);
            glGetQueryObjectuiv(name, GL_QUERY_RESULT, &value);
            printf("result %u\n", target == GL_TIME_ELAPSED ? 0 : value);
        }
        if (strcmp(kind, "core") && frame == 8) {
            for (GLuint unused = 13; unused < 60; unused++) printf("%d", glIsQuery(unused + 1)), glDeleteQueries(1, &unused);
            for (GLuint unused = 1; unused < 13; unused++) glDeleteQueries(1, &unused);
        }
        glReadPixels(0, 0, 64, 64, GL_RGBA, GL_UNSIGNED_BYTE, pixels);
        for (int at = value = 0; at < 64 * 64; at++) value = value * 31 + pixels[at];
        printf("pixels %u, error %x\n", value, glGetError());
        glBindBuffer(GL_QUERY_BUFFER, buffer);
        if (frame == 2) glEnable(0xdead);
        swap();
        glGetIntegerv(GL_QUERY_BUFFER_BINDING, &state);
        printf("buffer %d, error %x\n", state, glGetError());
        glBindBuffer(GL_QUERY_BUFFER, 0);
    }
    /* A query that stays open over two swaps, and an end without a beginning. */
    glGenQueries(1, &own);
    glBeginQuery(GL_SAMPLES_PASSED, own);
    for (int frame = 0; frame < 2; frame++) squares(2), swap();
    glEndQuery(GL_SAMPLES_PASSED);
    glGetQueryObjectuiv(own, GL_QUERY_RESULT, &value);
    glEndQuery(GL_PRIMITIVES_SUBMITTED);
    printf("across %u, error %x\n", value, glGetError());
    if (strcmp(kind, "core")) {
        squares(2), swap();
        glNewList(1, GL_COMPILE);
        glBeginQuery(GL_SAMPLES_PASSED, own);
        squares(1);
        glEndQuery(GL_SAMPLES_PASSED);
        glEndList();
        for (int frame = 0; frame < 2; frame++, swap()) {
            squares(1);
            glCallList(1);
            glGetQueryObjectuiv(own, GL_QUERY_RESULT, &value);
            printf("listed %u, error %x\n", value, glGetError());
        }
    }
    close_gl();
}

int main(int argc, char **argv) {
    mode = argv[1], kind = argv[argc - 1];
    if (is("meddle")) {
        meddle();
    } else if (is("timed")) {
        open_gl(kind, 10);
        swap();
        for (int frame = 0; frame < 8; frame++) {
            long start = now_ns(CLOCK_MONOTONIC);
            squares(frame + 1);
            glFinish();
            printf("%ld\n", now_ns(CLOCK_MONOTONIC) - start);
            swap();
        }
        close_gl();
    } else if (is("ahead")) {
        /* The first frame keeps the rasteriser busy for far longer than the swaps take, unless one of them waits. */
        open_gl(kind, 20000);
        swap();
        squares(20);
        GLsync done = glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
        glFlush();
        for (int frame = 0; frame < 12; frame++) swap();
        puts(glClientWaitSync(done, 0, 0) == GL_TIMEOUT_EXPIRED ? "ahead" : "waited");
        glFinish();
        close_gl();
    } else if (is("paused")) {
        /* The first frame is still being drawn when the second ends, and the third has a pause. */
        open_gl(kind, 300);
        squares(1), glFinish(), swap();
        squares(4), swap(), swap();
        usleep(500000), swap(), glFinish();
        close_gl();
    } else if (is("overlaid")) {
        /* Swaps until the HUD has changed a pixel, with a query open all the while. */
        GLuint query, pixel = 0, samples;
        open_gl(kind, 0);
        glClear(GL_COLOR_BUFFER_BIT);
        glGenQueries(1, &query);
        glBeginQuery(GL_SAMPLES_PASSED, query);
        for (alarm(60); !(pixel & 0xffffff); usleep(1000)) swap(), glReadPixels(32, 32, 1, 1, GL_RGBA, GL_UNSIGNED_BYTE, &pixel);
        glEndQuery(GL_SAMPLES_PASSED);
        glGetQueryObjectuiv(query, GL_QUERY_RESULT, &samples);
        printf("%u samples under the HUD\n", samples);
        close_gl();
    } else if (is("cost")) {
        open_gl(kind, 0);
        long start = 0;
        for (int frame = -100; frame < 5000; frame++) {
            if (frame == 0) start = now_ns(CLOCK_PROCESS_CPUTIME_ID);
            squares(1), glFinish(), swap();
        }
        printf("%ld\n", (now_ns(CLOCK_PROCESS_CPUTIME_ID) - start) / 5000);
    } else if (is("two")) {
        pthread_t thread;
        pthread_create(&thread, NULL, count, (void *)10);
        count((void *)1);
        pthread_join(thread, NULL);
    } else {
        count((void *)1);
    }
}
