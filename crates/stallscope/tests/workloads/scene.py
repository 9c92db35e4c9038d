"""Frames through wgpu in a window of GLFW: a dispatch of 256 invocations, and a triangle. Prints a hash of its pixels."""

import hashlib

import glfw
import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras
from wgpu.utils.glfw_present_info import get_glfw_present_info

SIDE = 64
FRAMES = 25
SHADERS = """
@vertex fn vertex(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
    return vec4f(f32(index & 1u) * 2.0 - 1.0, f32(index >> 1u) * 2.0 - 1.0, 0.0, 1.0);
}
@fragment fn fragment(@builtin(position) at: vec4f) -> @location(0) vec4f {
    return vec4f(at.xy / 64.0, 0.5, 1.0);
}
@compute @workgroup_size(64) fn step() {}
"""


def main() -> None:
    # Only with this flag does wgpu pass its labels on.
    set_instance_extras(backends=["Vulkan"], flags=["Debug"])
    glfw.init()
    glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
    window = glfw.create_window(SIDE, SIDE, "scene", None, None)
    canvas = wgpu.gpu.get_canvas_context(get_glfw_present_info(window))
    canvas.set_physical_size(SIDE, SIDE)
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    pixel_format = wgpu.TextureFormat.bgra8unorm
    canvas.configure(device=device, format=pixel_format)
    module = device.create_shader_module(code=SHADERS)
    drawing = device.create_render_pipeline(
        layout="auto",
        vertex={"module": module, "entry_point": "vertex"},
        fragment={"module": module, "entry_point": "fragment", "targets": [{"format": pixel_format}]},
    )
    stepping = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "step"})

    def draw(texture: wgpu.GPUTexture) -> None:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass(label="particles")
        compute.set_pipeline(stepping)
        compute.dispatch_workgroups(4)
        compute.end()
        target = {"view": texture.create_view(), "load_op": "clear", "store_op": "store", "clear_value": (0, 0, 0, 1)}
        render = encoder.begin_render_pass(label="triangle", color_attachments=[target])
        render.set_pipeline(drawing)
        render.draw(3)
        render.end()
        device.queue.submit([encoder.finish()])

    for _ in range(FRAMES):
        draw(canvas.get_current_texture())
        canvas.present()
    size = (SIDE, SIDE, 1)
    copy = device.create_texture(size=size, format=pixel_format, usage="RENDER_ATTACHMENT|COPY_SRC")
    draw(copy)
    pixels = device.queue.read_texture({"texture": copy}, {"bytes_per_row": 4 * SIDE}, size)
    print(hashlib.sha1(pixels).hexdigest())


main()
