//! Hooks that follow contexts and their frames, and those of `*GetProcAddress`, which return the other hooks.

use std::ffi::{CStr, c_char};

use stallscope_gpu_channel::{Boundary, Message};

use crate::context::Context;
use crate::linker::{Pointer, non_null};
use crate::window::{self, ContextHandle, Opaque, WindowSystem};
use crate::{current, session};

/// Ends a frame around `call`, if calls of its kind do.
fn frame<T>(kind: Boundary, call: impl FnOnce() -> T) -> T {
    if session().is_none_or(|session| session.settings.boundary != kind) {
        return call();
    }
    current::with(Context::close_frame);
    let result = call();
    current::with(Context::open_frame);
    result
}

fn has_hud() -> bool {
    session().is_some_and(|session| session.settings.hud)
}

fn swap<T>(system: WindowSystem, surface: Opaque, call: impl FnOnce() -> T) -> T {
    system.note_use();
    current::refresh();
    frame(Boundary::Swap, || {
        if let Some(session) = session().filter(|_| has_hud()) {
            current::with(|context| {
                if !context.is_retired
                    && let Err(problem) = context.hud.get_or_insert_default().draw(&session.channel, surface)
                {
                    context.outbox.notify(Message::Problem(problem.to_owned()));
                }
            });
        }
        call()
    })
}

/// Makes `context` current by `call`.
fn switch(system: WindowSystem, context: Opaque, call: impl FnOnce() -> u32) -> u32 {
    system.note_use();
    let stays =
        ContextHandle::current().is_some_and(|handle| (handle.system, handle.context) == (system, context));
    if !stays {
        current::with(Context::leave);
    }
    let succeeded = call();
    // Any call into EGL clears its error, so after one that failed we make none. Nothing has changed then.
    if succeeded != 0 {
        current::switched();
    }
    if !stays {
        current::with(Context::enter);
    }
    succeeded
}

fn destroy<T>(is_being_destroyed: impl Fn(&ContextHandle) -> bool, call: impl FnOnce() -> T) -> T {
    if ContextHandle::current().is_some_and(|handle| is_being_destroyed(&handle)) {
        current::with(Context::retire);
    }
    current::forget(is_being_destroyed);
    call()
}

hooks! { next;
    fn [glXSwapBuffers](display: Opaque, drawable: Opaque) -> () { swap(WindowSystem::Glx, drawable, next) }
    fn [eglSwapBuffers](display: Opaque, surface: Opaque) -> u32 { swap(WindowSystem::Egl, surface, next) }
    fn [eglSwapBuffersWithDamageKHR, eglSwapBuffersWithDamageEXT](display: Opaque, surface: Opaque, areas: *const i32, count: i32) -> u32 {
        // The program's list of what changed does not have the HUD in it.
        swap(WindowSystem::Egl, surface, || if has_hud() { window::eglSwapBuffers(display, surface) } else { next() })
    }
    fn [eglSetDamageRegionKHR](display: Opaque, surface: Opaque, areas: *const i32, count: i32) -> u32 {
        // Drawing outside that region is undefined. Without one, the whole surface may change.
        if has_hud() { 1 } else { next() }
    }
    fn [glFinish]() -> () { frame(Boundary::Finish, next) }
    fn [glFlush]() -> () { frame(Boundary::Flush, next) }

    fn [glXMakeCurrent](display: Opaque, drawable: Opaque, context: Opaque) -> u32 { switch(WindowSystem::Glx, context, next) }
    fn [glXMakeContextCurrent, glXMakeCurrentReadSGI](display: Opaque, draw: Opaque, read: Opaque, context: Opaque) -> u32 {
        switch(WindowSystem::Glx, context, next)
    }
    fn [eglMakeCurrent](display: Opaque, draw: Opaque, read: Opaque, context: Opaque) -> u32 { switch(WindowSystem::Egl, context, next) }
    fn [eglReleaseThread]() -> u32 { switch(WindowSystem::Egl, 0, next) }

    fn [glXDestroyContext](display: Opaque, context: Opaque) -> () {
        destroy(|handle| (handle.system, handle.context) == (WindowSystem::Glx, context), next)
    }
    fn [XCloseDisplay](display: Opaque) -> i32 {
        destroy(|handle| (handle.system, handle.display) == (WindowSystem::Glx, display), next)
    }
    fn [eglDestroyContext](display: Opaque, context: Opaque) -> u32 {
        destroy(|handle| *handle == ContextHandle { system: WindowSystem::Egl, display, context }, next)
    }
    fn [eglTerminate](display: Opaque) -> u32 {
        destroy(|handle| (handle.system, handle.display) == (WindowSystem::Egl, display), next)
    }

    fn [glXGetProcAddress, glXGetProcAddressARB, eglGetProcAddress](name: *const c_char) -> Pointer {
        let real: Pointer = next();
        // SAFETY: the argument is a string.
        let Some(name) = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }) else { return real };
        let is_provided = non_null(real).is_some() || super::monitors::find(name.to_bytes()).is_some();
        super::find(name).filter(|_| is_provided).unwrap_or(real)
    }
}
