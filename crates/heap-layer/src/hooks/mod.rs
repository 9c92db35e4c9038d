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

/// Declares hooks that call `$before` with what `$pick` makes of their arguments, which must be safe to call it with. They end
/// in a jump, which passes on any variadic arguments, and leaves no frame of ours under a `vfork` or a `clone`.
macro_rules! preceded {
    ($before:ident($picked:ty); $($($name:ident)* => $pick:expr;)*) => {
        interposed! { $($($name)*)* }
        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                core::arch::naked_asm!(
                    #[cfg(target_arch = "x86_64")]
                    "endbr64
                    push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi
                    mov rdi, rsp
                    call {prepare}
                    mov r11, rax
                    pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax
                    jmp r11",
                    #[cfg(target_arch = "aarch64")]
                    "stp x29, x30, [sp, #-80]!
                    stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]
                    add x0, sp, #16
                    bl {prepare}
                    mov x16, x0
                    ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]
                    ldp x29, x30, [sp], #80
                    br x16",
                    prepare = sym $name::prepare,
                );
            }

            mod $name {
                use super::*;

                /// Gives the function to jump to.
                pub(super) extern "C" fn prepare(arguments: &[usize; 6]) -> sys::Pointer {
                    let pick: fn(&[usize; 6]) -> $picked = $pick;
                    // SAFETY: the macro's user vouches for it.
                    sys::keeping_errno(|| unsafe { $before(pick(arguments)) });
                    next::$name.resolve()
                }
            }
        )*)*
    };
}

mod blocks;
mod mappings;
mod programs;
mod sandboxes;

use crate::exports;

/// Finds the next definition of every hook, and withdraws those that have none. A failed search uses `malloc`, so that and
/// what it may call come first.
pub(crate) fn resolve() {
    let all = [sandboxes::next::ALL, mappings::next::ALL, blocks::next::ALL, programs::next::ALL]
        .into_iter()
        .flatten();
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
