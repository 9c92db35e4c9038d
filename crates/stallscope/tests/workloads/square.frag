// A colour that depends on the place, and takes as many steps as the program says.
#version 450

layout(push_constant) uniform Work { int steps; };
layout(location = 0) out vec4 colour;

void main() {
    vec2 at = gl_FragCoord.xy / 64;
    for (int step = 0; step < steps; step++) at = sin(at.yx + step);
    colour = vec4(at, 0.5, 1);
}
