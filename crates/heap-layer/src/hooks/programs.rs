//! The functions that start programs.
//!
//! The layer's path leads through the recorder. Once that has ended, or the process has become another user or changed its
//! root, a new program's loader would complain on its standard error. So the path is then blanked out of `LD_PRELOAD`, in
//! place, since nothing may be allocated after a `vfork`. The hooks end in a jump, which passes on any variadic arguments.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};

use crate::next::Next;
use crate::session;
use crate::sys::{self, Pointer};

/// # Safety
/// `environment` is valid for an exec.
unsafe fn blank_out(path: &[u8], environment: *const *mut c_char) {
    // SAFETY: the caller vouches for the strings. One that has our path was made at run time, and so is writable.
    unsafe {
        for variable in sys::variables(environment) {
            let text = CStr::from_ptr(variable).to_bytes();
            let mut entries = text
                .strip_prefix(b"LD_PRELOAD=")
                .into_iter()
                .flat_map(|list| list.split(|byte| b": ".contains(byte)));
            if let Some(offset) =
                entries.find(|entry| *entry == path).map(|entry| entry.as_ptr().addr() - variable.addr())
            {
                variable.add(offset).write_bytes(b':', path.len());
            }
        }
    }
}

/// Gives the function to jump to. `environment` is the one among its arguments, or null.
unsafe extern "C" fn prepare(next: &Next, environment: *const *mut c_char) -> Pointer {
    sys::keeping_errno(|| {
        let library = session::current().and_then(|session| session.library);
        if let Some((path, _)) = library.filter(|(path, file)| sys::readable_file(path) != Some(*file)) {
            // SAFETY: the program is about to pass one of these to the kernel.
            unsafe {
                blank_out(path.to_bytes(), if environment.is_null() { sys::environ } else { environment })
            };
        }
        next.resolve()
    })
}

/// Each name is followed by the instruction that fetches its environment, for each architecture.
macro_rules! starting {
    ($($($name:ident)* => $x86_64:literal, $aarch64:literal;)*) => {
        interposed! { $($($name)*)* }
        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!(
                    "endbr64",
                    "push rax", "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9",
                    $x86_64,
                    "lea rdi, [rip + {next}]",
                    "call {prepare}",
                    "mov r11, rax",
                    "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi", "pop rax",
                    "jmp r11",
                    next = sym next::$name,
                    prepare = sym prepare,
                );
                #[cfg(target_arch = "aarch64")]
                naked_asm!(
                    "stp x29, x30, [sp, #-80]!",
                    "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                    $aarch64,
                    "adrp x0, {next}", "add x0, x0, :lo12:{next}",
                    "bl {prepare}",
                    "mov x16, x0",
                    "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]", "ldp x6, x7, [sp, #64]",
                    "ldp x29, x30, [sp], #80",
                    "br x16",
                    next = sym next::$name,
                    prepare = sym prepare,
                );
            }
        )*)*
    };
}

starting! {
    execl execle execlp execv execvp popen system => "xor esi, esi", "mov x1, #0";
    execve execvpe fexecve => "mov rsi, rdx", "mov x1, x2";
    execveat => "mov rsi, rcx", "mov x1, x3";
    posix_spawn posix_spawnp => "mov rsi, r9", "mov x1, x5";
}
