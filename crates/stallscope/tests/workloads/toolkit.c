/* Twenty frames of one triangle through SDL2, or with -DGLFW through that. Both load GL by hand. */
#ifdef GLFW
#include <GLFW/glfw3.h>
#define LOAD(name) ((__typeof__(&name))glfwGetProcAddress(#name))
#define SWAP glfwSwapBuffers(window)
#else
#include <SDL2/SDL.h>
#include <SDL2/SDL_opengl.h>
#define LOAD(name) ((__typeof__(&name))SDL_GL_GetProcAddress(#name))
#define SWAP SDL_GL_SwapWindow(window)
#endif

int main(void) {
#ifdef GLFW
    glfwInit();
    GLFWwindow *window = glfwCreateWindow(100, 100, "", NULL, NULL);
    glfwMakeContextCurrent(window);
#else
    SDL_Init(SDL_INIT_VIDEO);
    SDL_Window *window = SDL_CreateWindow("", 0, 0, 100, 100, SDL_WINDOW_OPENGL);
    SDL_GL_CreateContext(window);
#endif
    for (int frame = -1; frame < 20; frame++) {
        LOAD(glBegin)(GL_TRIANGLES);
        for (int corner = 0; corner < 3; corner++) LOAD(glVertex2i)(corner & 1, corner >> 1);
        LOAD(glEnd)();
        LOAD(glFinish)();
        SWAP;
    }
    return LOAD(glGetError)();
}
