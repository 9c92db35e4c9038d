//! The functions that we export.

/// Declares a [`Next`](crate::next::Next) for each name, and the list of them all.
macro_rules! interposed {
    ($($name:ident)*) => {
        #[expect(non_upper_case_globals, reason = "they have the names of their symbols")]
        pub(super) mod next {
            use crate::next::Next;

            $(pub(crate) static $name: Next = Next::new(concat!(stringify!($name), "\0"));)*
            pub(crate) static ALL: &[&Next] = &[$(&$name),*];
        }
    };
}

/// Calls the next definition of a function, or gives `$failure` if there is none.
///
/// `operator new` may throw through the hook. That is safe only because the layer is compiled with unwind tables and no
/// hook has anything to drop.
macro_rules! forward {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty, $failure:expr) => {
        match function!(next::$name.known(), $($type),* => $result)
            .or_else(|| function!(next::$name.resolve(), $($type),* => $result))
        {
            // SAFETY: the arguments are the program's own.
            Some(function) => unsafe { function($($argument),*) },
            None => $failure,
        }
    };
}

/// The function at `$address`, which is that of a hook's next definition, unless that is null.
macro_rules! function {
    ($address:expr, $($type:ty),* => $result:ty) => {{
        let address: Pointer = $address;
        // SAFETY: each hook gives the signature of its own function.
        unsafe { core::mem::transmute::<Pointer, Option<unsafe extern "C" fn($($type),*) -> $result>>(address) }
    }};
}

mod blocks;
mod mappings;
mod programs;

use crate::exports;

/// Finds the next definition of every hook, and withdraws those that have none. `malloc` and its like come first, since
/// a failed search uses them.
pub(crate) fn resolve() {
    let all = [blocks::next::ALL, mappings::next::ALL, programs::next::ALL].into_iter().flatten();
    all.filter(|next| next.resolve().is_null()).for_each(|next| _ = exports::withdraw(next.name()));
    // A weak reference to these may have been bound already.
    for next in [&blocks::next::dallocx, &blocks::next::sdallocx] {
        if next.known().is_null() {
            next.replace(&blocks::next::free);
        }
    }
}

#[inline(always)]
fn start() {
    crate::session::start(resolve);
}
