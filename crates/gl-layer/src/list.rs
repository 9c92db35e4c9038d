//! Listing the default driver's counters, in a process that exists only for that.
#![allow(non_snake_case)]

use stallscope_gpu_channel::{Context, Message, Offer, PORTABLE, SPAN, answer_listing};

use crate::driver::Driver;
use crate::gl::{self, system};
use crate::linker::{self, HookGuard};
use crate::native;
use crate::window::{self, EGL_NONE, EGL_OPENGL_API, EGL_OPENGL_ES_API, EGL_VERSION_2, Opaque};

const PLATFORM_DEVICE: u32 = 0x313F;
const PLATFORM_SURFACELESS: u32 = 0x31DD;
const SURFACE_TYPE: i32 = 0x3033;
const RENDERABLE_TYPE: i32 = 0x3040;

system! {
    unsafe fn: eglQueryDevicesEXT(room: i32, device: &mut Opaque, count: &mut i32) -> u32;
    unsafe fn: eglGetPlatformDisplayEXT(platform: u32, native: Opaque, attributes: *const i32) -> Opaque;
    unsafe fn: eglGetDisplay(native: Opaque) -> Opaque;
    fn: eglInitialize(display: Opaque, major: &mut i32, minor: &mut i32) -> u32;
    fn: eglBindAPI(api: u32) -> u32;
}

/// Makes a context without a surface current: desktop GL if there is any.
fn enter(display: Opaque) -> bool {
    let apis: [(u32, i32, &[i32]); 2] =
        [(EGL_OPENGL_API, 8, &[EGL_NONE]), (EGL_OPENGL_ES_API, 4, &EGL_VERSION_2)];
    let works = |(api, bit, version): (u32, i32, &[i32])| {
        let (wanted, mut config, mut count) = ([SURFACE_TYPE, 0, RENDERABLE_TYPE, bit, EGL_NONE], 0, 0);
        eglBindAPI(api);
        // SAFETY: both lists end in EGL_NONE, and there is room for one configuration.
        let context = unsafe {
            window::eglChooseConfig(display, wanted.as_ptr(), &mut config, 1, &mut count);
            window::eglCreateContext(display, config, 0, version.as_ptr())
        };
        context != 0 && window::eglMakeCurrent(display, 0, 0, context) != 0
    };
    eglInitialize(display, &mut 0, &mut 0) != 0 && apis.into_iter().any(works)
}

fn enter_any() -> bool {
    let (mut device, mut count) = (0, 0);
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| std::env::var_os(name).is_some());
    // SAFETY: zero is the default display, the device comes from EGL, and no attributes are needed.
    unsafe {
        (has_screen && enter(eglGetDisplay(0)))
            || enter(eglGetPlatformDisplayEXT(PLATFORM_SURFACELESS, 0, std::ptr::null()))
            || (eglQueryDevicesEXT(1, &mut device, &mut count) != 0
                && count == 1
                && enter(eglGetPlatformDisplayEXT(PLATFORM_DEVICE, device, std::ptr::null())))
    }
}

fn messages() -> Vec<Message> {
    if !linker::load_egl() {
        return vec![Message::Problem(
            "libEGL.so.1 is not installed; install your distribution's package, such as libegl1".to_owned(),
        )];
    } else if !enter_any() {
        return vec![Message::Problem("EGL gives no context; check the GL driver with `eglinfo`".to_owned())];
    }
    let driver = Driver::of_current();
    let (version, renderer) = (gl::string(gl::VERSION, None), gl::string(gl::RENDERER, None));
    let portable = [SPAN].into_iter().chain(PORTABLE).filter(|counter| driver.counts(counter));
    let portable =
        portable.map(|counter| Offer { group: String::new(), name: counter.name.to_owned(), limit: None });
    let own = driver.has_monitors.then(native::catalog).into_iter().flatten().map(|counter| counter.offer);
    [Message::Context(Context { version, renderer, ..Context::default() })]
        .into_iter()
        .chain(portable.chain(own).map(Message::Offer))
        .collect()
}

pub(crate) extern "C" fn run_if_asked() {
    answer_listing(|| {
        let _inside = HookGuard::enter();
        messages()
    });
}
