/* A context on a 64 by 64 buffer without a screen, and a square that fills it. */
#pragma once
#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include "spin.h"

#define CHECK(condition) \
    do if (!(condition)) { printf("line %d: %s\n", __LINE__, #condition); exit(1); } while (0)

static __thread EGLDisplay display;
static __thread EGLSurface surface;
static __thread EGLContext context;

/* `kind` is "core", "es" or anything else for a compatibility context. Each pixel takes `rounds` of work. */
static void open_gl(const char *kind, int rounds) {
    int es = !strcmp(kind, "es"), core = !strcmp(kind, "core"), count;
    EGLConfig config;
    display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
    CHECK(eglInitialize(display, NULL, NULL) && eglBindAPI(es ? EGL_OPENGL_ES_API : EGL_OPENGL_API));
    EGLint wanted[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, es ? EGL_OPENGL_ES2_BIT : EGL_OPENGL_BIT, EGL_RED_SIZE, 8, EGL_NONE};
    CHECK(eglChooseConfig(display, wanted, &config, 1, &count) && count);
    EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, es ? 2 : core ? 3 : 1, EGL_CONTEXT_MINOR_VERSION, core ? 3 : 0, EGL_NONE};
    surface = eglCreatePbufferSurface(display, config, (EGLint[]){EGL_WIDTH, 64, EGL_HEIGHT, 64, EGL_NONE});
    context = eglCreateContext(display, config, NULL, version);
    CHECK(eglMakeCurrent(display, surface, surface, context));

    char fragment[300];
    sprintf(fragment, "%s void main() { float x = gl_FragCoord.x; for (int i = 0; i < %d; i++) x = sin(x + gl_FragCoord.y); gl_FragColor = vec4(x); }",
            es ? "precision highp float;" : "", rounds);
    const char *sources[] = {"attribute vec2 at; void main() { gl_Position = vec4(at, 0.0, 1.0); }", fragment};
    GLuint program = glCreateProgram(), name;
    for (int stage = 0; stage < 2; stage++) {
        GLuint shader = glCreateShader(stage ? GL_FRAGMENT_SHADER : GL_VERTEX_SHADER);
        glShaderSource(shader, 1, &sources[stage], NULL);
        glCompileShader(shader);
        glAttachShader(program, shader);
    }
    glLinkProgram(program);
    glUseProgram(program);
    if (core) glGenVertexArrays(1, &name), glBindVertexArray(name);
    glGenBuffers(1, &name);
    glBindBuffer(GL_ARRAY_BUFFER, name);
    glBufferData(GL_ARRAY_BUFFER, 48, (float[]){-1, -1, 1, -1, -1, 1, 1, -1, 1, 1, -1, 1}, GL_STATIC_DRAW);
    glVertexAttribPointer(0, 2, GL_FLOAT, 0, 0, NULL);
    glEnableVertexAttribArray(0);
    CHECK(glGetError() == GL_NO_ERROR);
}

/* Each has 6 vertices, 2 primitives and 4096 samples. */
static void squares(int count) {
    while (count--) glDrawArrays(GL_TRIANGLES, 0, 6);
}

static void swap(void) { CHECK(eglSwapBuffers(display, surface)); }

static void close_gl(void) {
    eglMakeCurrent(display, NULL, NULL, NULL);
    eglDestroyContext(display, context);
}
