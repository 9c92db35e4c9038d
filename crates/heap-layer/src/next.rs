//! The functions that our hooks interpose.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::sys::{self, Pointer};

const RTLD_NEXT: Pointer = core::ptr::without_provenance_mut(usize::MAX);

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: Pointer, name: *const c_char) -> Pointer;
}

/// The definition that a program would get without us. All are resolved before there is a second thread.
pub(crate) struct Next {
    /// With its zero byte.
    name: &'static str,
    address: AtomicPtr<core::ffi::c_void>,
}

impl Next {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    pub(crate) fn name(&self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.name.as_bytes()).unwrap_or_default()
    }

    /// Null if there is none, and while another is being looked up. Before glibc 2.34 `dlsym` calls `calloc`, and does
    /// without if that fails.
    #[cold]
    pub(crate) fn resolve(&self) -> Pointer {
        static IS_RESOLVING: AtomicBool = AtomicBool::new(false);
        if self.known().is_null() && !IS_RESOLVING.swap(true, Relaxed) {
            // SAFETY: the names end in a zero.
            sys::keeping_errno(|| unsafe {
                self.address.store(dlsym(RTLD_NEXT, self.name().as_ptr()), Relaxed);
                // A success clears a failure, which the program must not find. `dlerror` would take the locale's lock, and
                // the first allocation may be made with that held.
                dlsym(RTLD_NEXT, c"free".as_ptr());
            });
            IS_RESOLVING.store(false, Relaxed);
        }
        self.known()
    }

    /// Null if it has not been resolved.
    #[inline(always)]
    pub(crate) fn known(&self) -> Pointer {
        self.address.load(Relaxed)
    }

    /// Has calls go to `other`.
    pub(crate) fn replace(&self, other: &Self) {
        self.address.store(other.known(), Relaxed);
    }
}
