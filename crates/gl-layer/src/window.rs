//! The two window systems, GLX and EGL.
#![allow(non_snake_case)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::gl::system;

/// A display, a context, a configuration or a surface. The layer never looks inside one.
pub(crate) type Opaque = usize;

pub(crate) const EGL_NONE: i32 = 0x3038;
pub(crate) const EGL_OPENGL_ES_API: u32 = 0x30A0;
pub(crate) const EGL_OPENGL_API: u32 = 0x30A2;
pub(crate) const EGL_VERSION_2: [i32; 3] = [0x3098, 2, EGL_NONE];
const EGL_CONFIG_ID: i32 = 0x3028;
const EGL_HEIGHT: i32 = 0x3056;
const EGL_DRAW: i32 = 0x3059;
const EGL_READ: i32 = 0x305A;
const GLX_VISUAL_ID: i32 = 0x800B;
const GLX_SCREEN: i32 = 0x800C;
const GLX_FBCONFIG_ID: i32 = 0x8013;
const GLX_RGBA_TYPE: i32 = 0x8014;
const GLX_HEIGHT: i32 = 0x801E;

system! {
    fn: glXGetCurrentContext() -> Opaque;
    fn: glXGetCurrentDisplay() -> Opaque;
    fn: glXGetCurrentDrawable() -> Opaque;
    fn: glXGetCurrentReadDrawable() -> Opaque;
    unsafe fn: glXQueryContext(display: Opaque, context: Opaque, what: i32, value: &mut i32) -> i32;
    unsafe fn: glXQueryDrawable(display: Opaque, drawable: Opaque, what: i32, value: &mut i32);
    unsafe fn: glXGetFBConfigs(display: Opaque, screen: i32, count: &mut i32) -> *mut Opaque;
    unsafe fn: glXGetFBConfigAttrib(display: Opaque, config: Opaque, what: i32, value: &mut i32) -> i32;
    unsafe fn: glXCreateNewContext(display: Opaque, config: Opaque, kind: i32, share: Opaque, is_direct: i32) -> Opaque;
    unsafe fn: glXMakeContextCurrent(display: Opaque, draw: Opaque, read: Opaque, context: Opaque) -> u32;
    unsafe fn: glXDestroyContext(display: Opaque, context: Opaque);
    unsafe fn: XFree(data: *mut Opaque) -> i32;

    fn: eglGetCurrentContext() -> Opaque;
    fn: eglGetCurrentDisplay() -> Opaque;
    fn: eglGetCurrentSurface(which: i32) -> Opaque;
    fn: eglQueryAPI() -> u32;
    fn: eglQuerySurface(display: Opaque, surface: Opaque, what: i32, value: &mut i32) -> u32;
    unsafe fn: eglChooseConfig(display: Opaque, attributes: *const i32, config: &mut Opaque, room: i32, count: &mut i32) -> u32;
    unsafe fn: eglCreateContext(display: Opaque, config: Opaque, share: Opaque, attributes: *const i32) -> Opaque;
    fn: eglMakeCurrent(display: Opaque, draw: Opaque, read: Opaque, context: Opaque) -> u32;
    fn: eglDestroyContext(display: Opaque, context: Opaque) -> u32;
    fn: eglSwapBuffers(display: Opaque, surface: Opaque) -> u32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WindowSystem {
    Glx,
    Egl,
}

/// Whether the program has used each. The other is never asked, since it may not be loaded.
static IN_USE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

impl WindowSystem {
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Glx { "GLX" } else { "EGL" }
    }

    pub(crate) fn note_use(self) {
        IN_USE[self as usize].store(true, Relaxed);
    }

    fn current_context(self) -> Opaque {
        if self == Self::Glx { glXGetCurrentContext() } else { eglGetCurrentContext() }
    }

    fn current_display(self) -> Opaque {
        if self == Self::Glx { glXGetCurrentDisplay() } else { eglGetCurrentDisplay() }
    }
}

/// A context, by what its window system calls it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ContextHandle {
    pub(crate) system: WindowSystem,
    pub(crate) display: Opaque,
    pub(crate) context: Opaque,
}

impl ContextHandle {
    pub(crate) fn current() -> Option<Self> {
        [WindowSystem::Glx, WindowSystem::Egl]
            .into_iter()
            .filter(|system| IN_USE[*system as usize].load(Relaxed))
            .find_map(|system| {
                let context = system.current_context();
                (context != 0).then(|| Self { system, display: system.current_display(), context })
            })
    }

    /// Cheaper than [`Self::current`]: under libglvnd each query costs a system call.
    pub(crate) fn is_current(self) -> bool {
        self.system.current_context() == self.context
    }

    /// # Safety
    /// The context is one of ours, and its display is still open.
    pub(crate) unsafe fn destroy(self) {
        match self.system {
            // SAFETY: the caller vouches for both.
            WindowSystem::Glx => unsafe { glXDestroyContext(self.display, self.context) },
            WindowSystem::Egl => _ = eglDestroyContext(self.display, self.context),
        }
    }
}

/// The program's context and surfaces. It is used only within the hook that found them current.
pub(crate) struct Binding {
    pub(crate) handle: ContextHandle,
    pub(crate) draw: Opaque,
    read: Opaque,
}

impl Binding {
    pub(crate) fn current() -> Option<Self> {
        let handle = ContextHandle::current()?;
        let (draw, read) = match handle.system {
            WindowSystem::Glx => (glXGetCurrentDrawable(), glXGetCurrentReadDrawable()),
            WindowSystem::Egl => (eglGetCurrentSurface(EGL_DRAW), eglGetCurrentSurface(EGL_READ)),
        };
        (draw != 0).then_some(Self { handle, draw, read })
    }

    fn of_surface(&self, glx: i32, egl: i32) -> i32 {
        let mut value = 0;
        match self.handle.system {
            // SAFETY: both are current.
            WindowSystem::Glx => unsafe { glXQueryDrawable(self.handle.display, self.draw, glx, &mut value) },
            WindowSystem::Egl => _ = eglQuerySurface(self.handle.display, self.draw, egl, &mut value),
        }
        value
    }

    pub(crate) fn height(&self) -> i32 {
        self.of_surface(GLX_HEIGHT, EGL_HEIGHT)
    }

    /// A new context that can draw on the same surface, and shares nothing with the program's.
    pub(crate) fn create_sibling(&self) -> Option<ContextHandle> {
        let context =
            if self.handle.system == WindowSystem::Glx { self.create_glx() } else { self.create_egl() }?;
        (context != 0).then_some(ContextHandle { context, ..self.handle })
    }

    fn create_glx(&self) -> Option<Opaque> {
        let ContextHandle { display, context, .. } = self.handle;
        // SAFETY: the display and the context are current, and the list has the stated length until it is freed.
        unsafe {
            let of_context = |what: i32| {
                let mut value = 0;
                glXQueryContext(display, context, what, &mut value);
                value
            };
            let mut count = 0;
            let list = glXGetFBConfigs(display, of_context(GLX_SCREEN), &mut count);
            let configs = std::slice::from_raw_parts(list.as_ref().map(|_| list)?, count as usize).to_vec();
            XFree(list);
            // A context that was made from a visual may not know its configuration.
            let config = [GLX_FBCONFIG_ID, GLX_VISUAL_ID].into_iter().find_map(|what| {
                let (wanted, mut value) = (of_context(what), 0);
                configs.iter().find(|config| {
                    glXGetFBConfigAttrib(display, **config, what, &mut value) == 0
                        && value == wanted
                        && value > 0
                })
            })?;
            Some(glXCreateNewContext(display, *config, GLX_RGBA_TYPE, 0, 1))
        }
    }

    fn create_egl(&self) -> Option<Opaque> {
        let (wanted, mut config, mut count) =
            ([EGL_CONFIG_ID, self.of_surface(0, EGL_CONFIG_ID), EGL_NONE], 0, 0);
        let version: &[i32] = if eglQueryAPI() == EGL_OPENGL_ES_API { &EGL_VERSION_2 } else { &[EGL_NONE] };
        // SAFETY: both lists end in EGL_NONE, and there is room for one configuration.
        unsafe {
            eglChooseConfig(self.handle.display, wanted.as_ptr(), &mut config, 1, &mut count);
            (count == 1).then(|| eglCreateContext(self.handle.display, config, 0, version.as_ptr()))
        }
    }

    fn bind(&self, context: Opaque) -> bool {
        let Self { handle: ContextHandle { system, display, .. }, draw, read } = *self;
        0 != match system {
            // SAFETY: the context is the program's or its sibling, and the rest is current.
            WindowSystem::Glx => unsafe { glXMakeContextCurrent(display, draw, read, context) },
            WindowSystem::Egl => eglMakeCurrent(display, draw, read, context),
        }
    }

    /// Runs `draw` with `sibling` current, and then gives the program its context back.
    pub(crate) fn with_sibling(
        &self,
        sibling: ContextHandle,
        draw: impl FnOnce() -> Option<()>,
    ) -> Option<()> {
        // A program may have asked that releasing its context flush nothing, and would then draw over us.
        crate::gl::glFlush();
        let drawn = self.bind(sibling.context).then(|| crate::contain_panics(draw)).flatten();
        self.bind(self.handle.context);
        drawn
    }
}
