//! Finding the functions that our hooks interpose.
//!
//! The *next* definition of a function may be another preloaded library's. The *real* one is the
//! system's. Hooks call the next, and the layer's own GL calls go to the real one, so that no other layer sees them.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) type Pointer = *mut c_void;
type Dlsym = unsafe extern "C" fn(Pointer, *const c_char) -> Pointer;

pub(crate) const RTLD_DEFAULT: Pointer = null_mut();
pub(crate) const RTLD_NEXT: Pointer = std::ptr::without_provenance_mut(usize::MAX);
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
/// The oldest version of glibc's symbols, which every later one keeps.
const FIRST_VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
/// libGL comes last, because with libglvnd it only passes calls on to the others.
const LIBRARIES: [&CStr; 5] =
    [c"libGLX.so.0", c"libEGL.so.1", c"libOpenGL.so.0", c"libGLESv2.so.2", c"libGL.so.1"];

/// The start of `dl_phdr_info`.
#[repr(C)]
struct LoadedObject {
    base: usize,
    path: *const c_char,
}

/// `Dl_info`.
#[repr(C)]
struct AddressInfo {
    path: *const c_char,
    base: usize,
    symbol: [usize; 2],
}

unsafe extern "C" {
    fn dladdr(address: Pointer, info: &mut AddressInfo) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> Pointer;
    fn dlvsym(handle: Pointer, name: *const c_char, version: *const c_char) -> Pointer;
    // The loader only passes the list along.
    #[allow(improper_ctypes)]
    fn dl_iterate_phdr(
        visit: extern "C" fn(&LoadedObject, usize, &mut Vec<CString>) -> c_int,
        paths: &mut Vec<CString>,
    ) -> c_int;
    safe fn dlerror() -> *const c_char;
}

/// What `find` gave the first time that it gave anything.
fn cached(cell: &AtomicPtr<c_void>, find: impl FnOnce() -> Option<Pointer>) -> Option<Pointer> {
    non_null(cell.load(Relaxed)).or_else(|| find().inspect(|found| cell.store(*found, Relaxed)))
}

pub(crate) fn non_null(pointer: Pointer) -> Option<Pointer> {
    (!pointer.is_null()).then_some(pointer)
}

pub(crate) fn real_dlsym() -> Option<Dlsym> {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: both strings end in a zero.
    let real =
        cached(&REAL, || non_null(unsafe { dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) }))?;
    // SAFETY: that is the signature of dlsym.
    Some(unsafe { std::mem::transmute::<Pointer, Dlsym>(real) })
}

/// `dlsym`, leaving no message for the program's next `dlerror`.
///
/// # Safety
/// `handle` is one that `dlsym` accepts.
pub(crate) unsafe fn look_up(handle: Pointer, name: &CStr) -> Option<Pointer> {
    // SAFETY: the caller vouches for the handle.
    let found = unsafe { real_dlsym()?(handle, name.as_ptr()) };
    dlerror();
    non_null(found)
}

/// Leaves a message for the program's next `dlerror`, which it expects after a lookup that found nothing.
pub(crate) fn set_dlerror() {
    // SAFETY: both strings end in a zero.
    unsafe { dlvsym(RTLD_NEXT, c"a GL function".as_ptr(), FIRST_VERSION.as_ptr()) };
}

/// The handle is never closed, so what is found through it stays valid.
fn open(library: &CStr, flags: c_int) -> Option<Pointer> {
    // SAFETY: the path ends in a zero, and names a library that is loaded already, or the system's EGL.
    let handle = unsafe { dlopen(library.as_ptr(), RTLD_LAZY | flags) };
    dlerror();
    non_null(handle)
}

/// Returns whether the system has EGL.
pub(crate) fn load_egl() -> bool {
    open(c"libEGL.so.1", 0).is_some()
}

/// The definitions of `name` in those of the system's GL libraries that are loaded.
pub(crate) fn in_system(name: &CStr) -> impl Iterator<Item = Pointer> {
    // SAFETY: each handle has just come from dlopen.
    LIBRARIES.into_iter().filter_map(move |library| unsafe { look_up(open(library, RTLD_NOLOAD)?, name) })
}

pub(crate) fn find_next(name: &CStr) -> Option<Pointer> {
    // SAFETY: dlsym accepts RTLD_NEXT.
    unsafe { look_up(RTLD_NEXT, name) }
}

/// The loaded library that `address` lies in.
fn library_at(address: Pointer) -> Option<AddressInfo> {
    let mut info = AddressInfo { path: std::ptr::null(), base: 0, symbol: [0; 2] };
    // SAFETY: dladdr accepts any address, and `info` has the layout of what it fills in.
    (unsafe { dladdr(address, &mut info) } != 0).then_some(info)
}

/// Like [`find_next`], for a result that is kept: its library stays loaded from then on.
fn find_next_and_pin(name: &CStr) -> Option<Pointer> {
    find_next(name).inspect(|function| {
        if let Some(library) = library_at(*function).filter(|library| !library.path.is_null()) {
            // SAFETY: the path that dladdr gives ends in a zero.
            open(unsafe { CStr::from_ptr(library.path) }, RTLD_NOLOAD);
        }
    })
}

/// A library that was loaded for a plugin alone is hidden from `RTLD_NEXT`, yet the plugin's calls come to us.
fn in_any_library(name: &CStr) -> Option<Pointer> {
    extern "C" fn note(object: &LoadedObject, _: usize, paths: &mut Vec<CString>) -> c_int {
        // SAFETY: the loader gives each object's path.
        paths.extend((!object.path.is_null()).then(|| unsafe { CStr::from_ptr(object.path) }.to_owned()));
        0
    }
    let mut paths = Vec::new();
    // SAFETY: the loader passes `paths` on to `note`, and to nothing else.
    unsafe { dl_iterate_phdr(note, &mut paths) };
    // SAFETY: each handle has just come from dlopen.
    let mut found = paths
        .iter()
        .filter(|path| !path.is_empty())
        .filter_map(|path| unsafe { look_up(open(path, RTLD_NOLOAD)?, name) });
    let base_of = |address| library_at(address).map(|library| library.base);
    let own_base = base_of(in_any_library as Pointer);
    found.find(|found| base_of(*found) != own_base)
}

fn from_driver(name: &CStr) -> Option<Pointer> {
    if name.to_bytes().starts_with(b"X") {
        return None;
    }
    let asking = [c"eglGetProcAddress", c"glXGetProcAddressARB"]
        .into_iter()
        .skip(name.to_bytes().starts_with(b"glX").into());
    asking.flat_map(in_system).find_map(|ask| {
        // SAFETY: both functions have this signature.
        non_null(unsafe { std::mem::transmute::<Pointer, extern "C" fn(*const c_char) -> Pointer>(ask) }(
            name.as_ptr(),
        ))
    })
}

/// A function, looked up when it is first needed.
pub(crate) struct Symbol {
    pub(crate) name: &'static CStr,
    next: AtomicPtr<c_void>,
    real: AtomicPtr<c_void>,
}

impl Symbol {
    /// `name` ends in a zero.
    pub(crate) const fn new(name: &'static str) -> Self {
        let name = if let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) { name } else { c"" };
        Self { name, next: AtomicPtr::new(null_mut()), real: AtomicPtr::new(null_mut()) }
    }

    pub(crate) fn real(&self) -> Option<Pointer> {
        cached(&self.real, || {
            in_system(self.name)
                .next()
                .or_else(|| from_driver(self.name))
                .or_else(|| find_next_and_pin(self.name))
                .or_else(|| in_any_library(self.name))
        })
    }

    pub(crate) fn next(&self) -> Option<Pointer> {
        cached(&self.next, || self.real().map(|real| find_next_and_pin(self.name).unwrap_or(real)))
    }
}

thread_local!(static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) });

/// Marks a thread that is in one of our hooks. Calls that reach a hook from there come from the driver or
/// from another layer, and go straight to the real function: passing them to the next could recurse for ever.
pub(crate) struct HookGuard(());

impl HookGuard {
    pub(crate) fn enter() -> Option<Self> {
        (!IS_IN_HOOK.replace(true)).then(|| Self(()))
    }
}

impl Drop for HookGuard {
    fn drop(&mut self) {
        IS_IN_HOOK.set(false);
    }
}
