/* Draws, and then gives up its context while that is still current, again and again: by destroying it, or by closing
   its display. A query that is left open then makes Mesa write to freed memory. */
#include <GL/glx.h>
#include <stdio.h>

int main(void) {
    Display *display = XOpenDisplay(NULL);
    for (int round = 0; round < 4; round++) {
        XVisualInfo *visual = glXChooseVisual(display, 0, (int[]){GLX_RGBA, GLX_DOUBLEBUFFER, None});
        Window window = XCreateSimpleWindow(display, DefaultRootWindow(display), 0, 0, 64, 64, 0, 0, 0);
        GLXContext context = glXCreateContext(display, visual, NULL, True);
        glXMakeCurrent(display, window, context);
        for (int frame = 0; frame < 3; frame++) glRectf(-1, -1, 1, 1), glXSwapBuffers(display, window);
        glRectf(-1, -1, 1, 1);
        if (round < 3) glXDestroyContext(display, context);
        if (glGetError()) return 1;
    }
    XCloseDisplay(display);
}
