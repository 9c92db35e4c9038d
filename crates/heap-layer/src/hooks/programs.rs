//! The functions that start programs.
//!
//! The layer's path leads through the recorder. Once that has ended, or the process has become another user, changed its
//! root or entered a sandbox, a new program's loader would complain on its standard error. So the path is then blanked out of `LD_PRELOAD`, in
//! place, since nothing may be allocated after a `vfork`.

use core::ffi::{CStr, c_char};

use crate::session;
use crate::sys;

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

/// # Safety
/// The program is about to pass `environment` to the kernel, or its own if that is zero.
unsafe fn before_exec(environment: usize) {
    let library = session::current().and_then(|session| session.library);
    let is_gone = |(path, file): &(&CStr, _)| sys::is_confined() || sys::readable_file(path) != Some(*file);
    if let Some((path, _)) = library.filter(is_gone) {
        let given = core::ptr::with_exposed_provenance::<*mut c_char>(environment);
        // SAFETY: the caller vouches for both.
        unsafe { blank_out(path.to_bytes(), if given.is_null() { sys::environ } else { given }) };
    }
}

preceded! {
    before_exec(usize);
    execl execle execlp execv execvp popen system => |_| 0;
    execve execvpe fexecve => |arguments| arguments[2];
    execveat => |arguments| arguments[3];
    posix_spawn posix_spawnp => |arguments| arguments[5];
}
