//! The calls that set a seccomp filter. That may kill the process for any system call of ours, so the layer stops before it.

use stallscope_heap_channel::Kind;

use crate::{sampling, sys};

const PR_SET_SECCOMP: u32 = 22;

unsafe fn before_call(confines: bool) {
    if confines {
        sampling::report(Kind::Confined, sys::now(), 0, |message| message);
        sys::confine();
    }
}

// A call without a filter, or a strict one with flags, only asks what the kernel can do.
preceded! {
    before_call(bool);
    prctl => |&[option, mode, filter, ..]| option as u32 == PR_SET_SECCOMP && (mode as u32 == 1 || filter != 0);
    syscall => |&[number, mode, flags, filter, ..]| {
        number as u32 == sys::SECCOMP as u32 && matches!((mode as u32, flags as u32, filter), (0, 0, _) | (1, _, 1..))
    };
}
