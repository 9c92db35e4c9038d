//! Drawing the recorder's picture over a frame.
//!
//! That happens in a context of our own on the program's surface. So none of the program's state has to be
//! saved, none of its names are taken, and no query in its context counts what we draw.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char};

use stallscope_gpu_channel::{Channel, Picture};

use crate::gl::system;
use crate::window::{Binding, ContextHandle, Opaque};

const MARGIN: i32 = 8;
/// The picture is doubled in size on a surface of this height.
const TALL: i32 = 1400;
const TEXTURE_2D: u32 = 0x0DE1;
const RGBA: u32 = 0x1908;
const UNSIGNED_BYTE: u32 = 0x1401;
const FLOAT: u32 = 0x1406;
const TRIANGLE_STRIP: u32 = 5;
const LINK_STATUS: u32 = 0x8B82;
/// The nearest texel for both filters, and clamping both ways.
const PARAMETERS: [(u32, i32); 4] = [(0x2800, 0x2600), (0x2801, 0x2600), (0x2802, 0x812F), (0x2803, 0x812F)];
static CORNERS: [f32; 8] = [0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0];
/// A vertex and a fragment shader that are valid in both OpenGL 2 and OpenGL ES 2.
const SHADERS: [(u32, &CStr); 2] = [
    (0x8B31, c"attribute vec2 corner; varying vec2 at;\nvoid main() { at = corner; gl_Position = vec4(2.0 * at.x - 1.0, 1.0 - 2.0 * at.y, 0.0, 1.0); }"),
    (0x8B30, c"#ifdef GL_ES\nprecision mediump float;\n#endif\nuniform sampler2D picture; varying vec2 at;\nvoid main() { gl_FragColor = texture2D(picture, at); }"),
];

system! {
    fn: glCreateProgram() -> u32;
    fn: glCreateShader(kind: u32) -> u32;
    unsafe fn: glShaderSource(shader: u32, count: i32, sources: &*const c_char, lengths: *const i32);
    fn: glCompileShader(shader: u32);
    fn: glAttachShader(program: u32, shader: u32);
    unsafe fn: glBindAttribLocation(program: u32, index: u32, name: *const c_char);
    fn: glLinkProgram(program: u32);
    fn: glGetProgramiv(program: u32, what: u32, values: &mut [i32; 4]);
    fn: glUseProgram(program: u32);
    fn: glEnableVertexAttribArray(index: u32);
    unsafe fn: glVertexAttribPointer(index: u32, size: i32, kind: u32, is_normalized: u8, stride: i32, data: *const f32);
    fn: glTexParameteri(target: u32, what: u32, value: i32);
    unsafe fn: glTexImage2D(target: u32, level: i32, stored: u32, width: i32, height: i32, border: i32, format: u32, kind: u32, pixels: *const [u8; 4]);
    fn: glViewport(x: i32, y: i32, width: i32, height: i32);
    unsafe fn: glDrawArrays(mode: u32, first: i32, count: i32);
}

#[derive(Default)]
pub(crate) struct Hud {
    context: Option<ContextHandle>,
    has_failed: bool,
    version: u64,
    size: (i32, i32),
    /// The last surface and its height. Asking for that can take a round trip to the X server.
    surface: (Opaque, i32),
}

fn set_up() -> Option<()> {
    let (program, mut status) = (glCreateProgram(), [0; 4]);
    for (kind, source) in SHADERS {
        let shader = glCreateShader(kind);
        // SAFETY: there is one source, which ends in a zero.
        unsafe { glShaderSource(shader, 1, &source.as_ptr(), std::ptr::null()) };
        glCompileShader(shader);
        glAttachShader(program, shader);
    }
    // SAFETY: the name ends in a zero, and the corners are static.
    unsafe {
        glBindAttribLocation(program, 0, c"corner".as_ptr());
        glVertexAttribPointer(0, 2, FLOAT, 0, 0, CORNERS.as_ptr());
    }
    glEnableVertexAttribArray(0);
    glLinkProgram(program);
    glGetProgramiv(program, LINK_STATUS, &mut status);
    glUseProgram(program);
    PARAMETERS.into_iter().for_each(|(what, value)| glTexParameteri(TEXTURE_2D, what, value));
    (status[0] != 0).then_some(())
}

impl Hud {
    /// For a context that has been destroyed, perhaps on another thread: once released, it cannot be bound again.
    pub(crate) fn disabled() -> Self {
        Self { has_failed: true, ..Self::default() }
    }

    /// Draws on the current surface, if that is the one being swapped. It fails at most once.
    pub(crate) fn draw(&mut self, channel: &Channel, swapped: Opaque) -> Result<(), &'static str> {
        let Some(binding) = Binding::current().filter(|binding| binding.draw == swapped && !self.has_failed)
        else {
            return Ok(());
        };
        let picture = channel.new_picture(&mut self.version);
        if self.version == 0 {
            return Ok(());
        } else if picture.is_some() || self.surface.0 != swapped {
            self.surface = (swapped, binding.height());
        }
        let is_new = self.context.is_none();
        self.context = self.context.or_else(|| binding.create_sibling());
        let context = self.context;
        let paint = |context: ContextHandle| {
            binding.with_sibling(context, || (!is_new || set_up().is_some()).then(|| self.paint(picture)))
        };
        self.has_failed = context.and_then(paint).is_none();
        if self.has_failed {
            Err(
                "The HUD cannot be drawn: the driver gives no second context with shaders for this window. `stallscope record --gpu` needs none.",
            )
        } else {
            Ok(())
        }
    }

    fn paint(&mut self, picture: Option<Picture>) {
        if let Some(Picture { width, pixels }) = picture {
            self.size = (width as i32, (pixels.len() / width) as i32);
            // SAFETY: there are at least as many pixels as the size says.
            unsafe {
                glTexImage2D(
                    TEXTURE_2D,
                    0,
                    RGBA,
                    self.size.0,
                    self.size.1,
                    0,
                    RGBA,
                    UNSIGNED_BYTE,
                    pixels.as_ptr(),
                )
            };
        }
        let scale = 1 + i32::from(self.surface.1 >= TALL);
        let (width, height) = (scale * self.size.0, scale * self.size.1);
        glViewport(MARGIN, self.surface.1 - MARGIN - height, width, height);
        // SAFETY: the one array that is enabled has four corners.
        unsafe { glDrawArrays(TRIANGLE_STRIP, 0, 4) };
        crate::gl::glFlush();
    }

    /// Call it while the program's context still exists, and so its display.
    pub(crate) fn destroy(self) {
        // SAFETY: the context is ours, and the display is the program's.
        self.context.into_iter().for_each(|context| unsafe { context.destroy() });
    }
}
