//! Our `dlsym`, through which toolkits that load GL by hand find our hooks.
//!
//! The real one resolves `RTLD_NEXT` and `RTLD_DEFAULT` relative to its return address. So it is jumped
//! to and not called, or other preloaded libraries would find themselves.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::arch::naked_asm;
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use crate::hooks;
use crate::linker::{self, HookGuard, Pointer, RTLD_DEFAULT, RTLD_NEXT};

/// Both architectures return this in two registers.
#[repr(C)]
struct Decision {
    answer: Pointer,
    /// Where to jump instead of answering, unless it is null.
    real: Pointer,
}

/// # Safety
/// The arguments are valid for `dlsym`.
unsafe fn answer(handle: Pointer, name: &CStr) -> Option<Pointer> {
    let ours = hooks::find(name)?;
    let _inside = HookGuard::enter()?;
    let mut system = linker::in_system(name);
    if handle == RTLD_DEFAULT || handle == RTLD_NEXT {
        // These find our export by themselves, which must not make a program think that it has GL.
        return linker::find_next(name).or_else(|| system.next()).is_none().then(null_mut);
    }
    // SAFETY: the caller vouches for the handle.
    let found = unsafe { linker::look_up(handle, name) }?;
    // A library with a GL of its own, such as ANGLE, is left alone.
    system.any(|known| known == found).then_some(ours)
}

unsafe extern "C" fn decide(handle: Pointer, name: *const c_char) -> Decision {
    // SAFETY: these are the arguments of a call to dlsym.
    match unsafe { answer(handle, CStr::from_ptr(name)) } {
        Some(answer) => {
            if answer.is_null() {
                linker::set_dlerror();
            }
            Decision { answer, real: null_mut() }
        }
        None => Decision {
            answer: null_mut(),
            real: linker::real_dlsym().map_or(null_mut(), |real| real as Pointer),
        },
    }
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: Pointer, name: *const c_char) -> Pointer {
    naked_asm!(
        "endbr64",
        "push rdi",
        "push rsi",
        "sub rsp, 8",
        "call {decide}",
        "add rsp, 8",
        "pop rsi",
        "pop rdi",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        decide = sym decide,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: Pointer, name: *const c_char) -> Pointer {
    naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {decide}",
        "mov x16, x1",
        "cbz x16, 2f",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        "2: ldp x29, x30, [sp], #32",
        "ret",
        decide = sym decide,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_names_are_passed_on_and_gl_is_not_found_where_there_is_none() {
        // SAFETY: the names end in a zero, and getpid has that signature.
        unsafe {
            let getpid =
                std::mem::transmute::<Pointer, extern "C" fn() -> u32>(dlsym(RTLD_NEXT, c"getpid".as_ptr()));
            assert_eq!(getpid(), std::process::id());
            assert!(dlsym(RTLD_DEFAULT, c"glXSwapBuffers".as_ptr()).is_null());
        }
    }
}
