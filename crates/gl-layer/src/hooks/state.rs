//! Hooks that keep our queries and errors out of the program's way, and advertise our extension.

use std::ffi::{CStr, CString, c_char};

use crate::context::Context;
use crate::driver::MONITOR_EXTENSION;
use crate::{current, gl};

/// The index of our extension in the list of extensions, if we provide it.
fn our_index() -> Option<u32> {
    current::with(|context| context.monitors.as_ref().and(context.driver.extension_count))?
}

fn query(target: u32, stream: u32, name: Option<u32>, call: impl FnOnce()) {
    // We hold no target that has more than one stream.
    if stream == 0 {
        current::with(|context| context.before_query(target, name));
    }
    call();
}

fn with_names<T>(names: &[u32], call: impl FnOnce() -> T) -> T {
    current::with(|context| names.iter().for_each(|name| context.give_up_name(*name)));
    call()
}

/// # Safety
/// `value` is what the program passed for the answer.
unsafe fn hide_query(target: u32, what: u32, value: *mut i32, call: impl FnOnce()) {
    call();
    if what == gl::CURRENT_QUERY && current::with(|context| context.holds(target)) == Some(true) {
        // SAFETY: the driver has just written there.
        unsafe { super::monitors::put(value, 0) };
    }
}

hooks! { next;
    fn [glBeginQuery, glBeginQueryARB, glBeginQueryEXT](target: u32, name: u32) -> () { query(target, 0, Some(name), next) }
    fn [glBeginQueryIndexed](target: u32, stream: u32, name: u32) -> () { query(target, stream, Some(name), next) }
    fn [glEndQuery, glEndQueryARB, glEndQueryEXT](target: u32) -> () { query(target, 0, None, next) }
    fn [glEndQueryIndexed](target: u32, stream: u32) -> () { query(target, stream, None, next) }
    fn [glBeginOcclusionQueryNV](name: u32) -> () { query(gl::SAMPLES_PASSED, 0, Some(name), next) }
    fn [glEndOcclusionQueryNV]() -> () { query(gl::SAMPLES_PASSED, 0, None, next) }

    fn [glNewList](list: u32, mode: u32) -> () {
        current::with(|context| context.before_list(mode == gl::COMPILE_AND_EXECUTE));
        next();
    }
    fn [glEndList]() -> () {
        next();
        current::with(Context::after_list);
    }

    fn [glQueryCounter, glQueryCounterEXT](name: u32, target: u32) -> () { with_names(&[name], next) }
    fn [glIsQuery, glIsQueryARB, glIsQueryEXT](name: u32) -> u8 { with_names(&[name], next) }
    fn [glDeleteQueries, glDeleteQueriesARB, glDeleteQueriesEXT](count: i32, names: *const u32) -> () {
        // SAFETY: the program passes `count` names.
        with_names(&unsafe { super::monitors::ids(names, count) }.unwrap_or_default(), next)
    }

    fn [glGetQueryiv, glGetQueryivARB, glGetQueryivEXT](target: u32, what: u32, value: *mut i32) -> () {
        // SAFETY: it is the program's pointer.
        unsafe { hide_query(target, what, value, next) }
    }
    fn [glGetQueryIndexediv](target: u32, stream: u32, what: u32, value: *mut i32) -> () {
        // SAFETY: it is the program's pointer.
        if stream == 0 { unsafe { hide_query(target, what, value, next) } } else { next() }
    }

    fn [glGetError]() -> u32 {
        let newest = next();
        current::with(|context| context.errors.take()).flatten().unwrap_or(newest)
    }

    fn [glGetIntegerv](name: u32, values: *mut i32) -> () {
        next();
        if name == gl::NUM_EXTENSIONS && let Some(index) = our_index() {
            // SAFETY: the driver has just written there.
            unsafe { super::monitors::put(values, index as i32 + 1) };
        }
    }
    fn [glGetInteger64v](name: u32, values: *mut i64) -> () {
        next();
        if name == gl::NUM_EXTENSIONS && let Some(index) = our_index() {
            // SAFETY: the driver has just written there.
            unsafe { super::monitors::put(values, i64::from(index) + 1) };
        }
    }
    fn [glGetStringi](name: u32, index: u32) -> *const c_char {
        if name == gl::EXTENSIONS && our_index() == Some(index) { c"GL_AMD_performance_monitor".as_ptr() } else { next() }
    }
    fn [glGetString](name: u32) -> *const c_char {
        let real: *const c_char = next();
        if name != gl::EXTENSIONS || real.is_null() {
            return real;
        }
        let extended = current::with(|context| {
            context.monitors.as_ref()?;
            // SAFETY: the driver has returned a string.
            let own = unsafe { CStr::from_ptr(real) }.to_bytes().trim_ascii_end();
            let extend = || CString::new([own, b" ", MONITOR_EXTENSION.as_bytes(), b" "].concat()).unwrap_or_default();
            // Programs keep the driver's string beyond the life of its context, so ours is never freed.
            Some(context.extensions.get_or_insert_with(|| Box::leak(extend().into_boxed_c_str())).as_ptr())
        });
        extended.flatten().unwrap_or(real)
    }
}
