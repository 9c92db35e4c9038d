//! The functions that the layer puts in place of the system's.

use std::ffi::CStr;

use crate::linker::Pointer;

/// Exports functions, each under one or more names, and lists them in a function `find`. In a body, the
/// closure that the first name stands for passes the call on.
macro_rules! hooks {
    ($next:ident; $(fn [$($name:ident),+] $parameters:tt -> $result:ty $body:block)*) => {
        $($(hooks!(@one $next $name $parameters $result $body);)+)*

        pub(super) fn find(name: &[u8]) -> Option<$crate::linker::Pointer> {
            $($(if name == stringify!($name).as_bytes() {
                return Some($name as $crate::linker::Pointer);
            })+)*
            None
        }
    };
    (@one $next:ident $name:ident ($($argument:ident: $kind:ty),*) $result:ty $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $kind),*) -> $result {
            use $crate::linker::{HookGuard, Pointer, Symbol};
            type Function = unsafe extern "C-unwind" fn($($kind),*) -> $result;
            static SYMBOL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            let inside = HookGuard::enter();
            let $next = || {
                let found = if inside.is_some() { SYMBOL.next() } else { SYMBOL.real() };
                // SAFETY: it is the same function, and gets the same arguments.
                found.map(|found| unsafe { std::mem::transmute::<Pointer, Function>(found)($($argument),*) }).unwrap_or_default()
            };
            if inside.is_none() || $crate::session().is_none() { $next() } else { $body }
        }
    };
}

mod frames;
mod monitors;
mod state;

/// Our function of this name.
pub(crate) fn find(name: &CStr) -> Option<Pointer> {
    let name = Some(name.to_bytes())
        .filter(|name| [&b"gl"[..], b"egl", b"X"].iter().any(|start| name.starts_with(start)))?;
    frames::find(name).or_else(|| state::find(name)).or_else(|| monitors::find(name))
}
