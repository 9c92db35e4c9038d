//! What the layer uses of the C library and the kernel.
//!
//! It makes its system calls itself, since the library's functions for files are points of cancellation, and preloaded
//! libraries hook them.

use core::arch::asm;
use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub(crate) type Pointer = *mut c_void;

const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const OPENAT: usize = number(257, 56);
const CLOSE: usize = number(3, 57);
const FACCESSAT: usize = number(269, 48);
const FSTATAT: usize = number(262, 79);
const READLINKAT: usize = number(267, 78);
const MPROTECT: usize = number(10, 226);
const GETPID: usize = number(39, 172);
const GETTID: usize = number(186, 178);
const SIGPROCMASK: usize = number(14, 135);
const PROCESS_VM_READV: usize = number(310, 270);
pub(crate) const SECCOMP: usize = number(317, 277);

const AT_FDCWD: usize = (-100isize).cast_unsigned();
const READ_WRITE_CLOSE_ON_EXEC: usize = 0o2_000_002;
const R_OK: usize = 4;
const CLOCK_MONOTONIC: c_int = 1;
const EINVAL: isize = 22;
pub(crate) const ENOMEM: c_int = 12;
const AT_PAGESZ: c_ulong = 6;
const AT_RANDOM: c_ulong = 25;

#[link(name = "c")]
unsafe extern "C" {
    pub(crate) static environ: *const *mut c_char;
    #[cfg(panic = "abort")]
    pub(crate) safe fn abort() -> !;
    safe fn __errno_location() -> *mut c_int;
    safe fn getauxval(kind: c_ulong) -> usize;
    fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
}

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// Notes that the process may no longer make system calls of ours, nor read the clock.
pub(crate) fn confine() {
    IS_CONFINED.store(true, Relaxed);
}

pub(crate) fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

/// An error is its number, negated. Missing arguments are zero.
///
/// # Safety
/// The call is safe with these arguments.
unsafe fn syscall<const COUNT: usize>(number: usize, arguments: [usize; COUNT]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let result;
    // SAFETY: the caller vouches for it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

fn exposed<T: ?Sized>(pointer: *const T) -> usize {
    pointer.expose_provenance()
}

pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: it is this thread's, and lasts as long as the thread.
    unsafe {
        let (saved, result) = (*errno, work());
        *errno = saved;
        result
    }
}

pub(crate) fn now() -> u64 {
    let mut time = [0; 2];
    if !is_confined() {
        // SAFETY: that has the layout of a `timespec`.
        unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    }
    time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1])
}

/// The pid and the tid.
pub(crate) fn task() -> (u32, u32) {
    // SAFETY: these take no arguments.
    unsafe { (syscall(GETPID, []) as u32, syscall(GETTID, []) as u32) }
}

/// Whether `/proc` knows the process by the number that it has for itself.
pub(crate) fn is_in_namespace_of_proc() -> bool {
    let mut text = [0u8; 12];
    // SAFETY: the kernel reads the path, and writes no more than `text` holds.
    unsafe { syscall(READLINKAT, [AT_FDCWD, exposed(c"/proc/self"), exposed(&raw mut text), text.len()]) };
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| 10 * number + u64::from(digit - b'0')) == u64::from(task().0)
}

pub(crate) fn page_bytes() -> usize {
    getauxval(AT_PAGESZ)
}

/// An address that lies just above every frame of the main thread.
pub(crate) fn main_stack_top() -> usize {
    getauxval(AT_RANDOM)
}

/// Each `NAME=value` of an environment.
///
/// # Safety
/// It is null, or a list of strings that ends in a null pointer.
pub(crate) unsafe fn variables(environment: *const *mut c_char) -> impl Iterator<Item = *mut c_char> {
    // SAFETY: the list is not read beyond its null pointer.
    let entry = move |index| (!environment.is_null()).then(|| unsafe { *environment.add(index) });
    (0..).map_while(entry).take_while(|entry| !entry.is_null())
}

/// Passes a descriptor for reading and writing the file at `path` to `work`.
pub(crate) fn with_file<T>(path: &CStr, work: impl FnOnce(c_int) -> Option<T>) -> Option<T> {
    // SAFETY: the kernel only reads the path, and the descriptor is ours to close.
    unsafe {
        let file = Some(syscall(OPENAT, [AT_FDCWD, exposed(path), READ_WRITE_CLOSE_ON_EXEC]))
            .filter(|file| *file >= 0)?;
        let result = work(file as c_int);
        syscall(CLOSE, [file.cast_unsigned()]);
        result
    }
}

/// The device and the inode of the file at `path`, if a program that this process starts could read it. Like an exec,
/// `faccessat` drops the capabilities of a process that has become another user.
pub(crate) fn readable_file(path: &CStr) -> Option<[u64; 2]> {
    let mut status = [0u64; 18];
    // SAFETY: the kernel reads the path, and writes a `struct stat`, which is no larger.
    let is_there = unsafe {
        syscall(FACCESSAT, [AT_FDCWD, exposed(path), R_OK]) == 0
            && syscall(FSTATAT, [AT_FDCWD, exposed(path), exposed(&raw mut status)]) == 0
    };
    is_there.then_some([status[0], status[1]])
}

/// Has `change` write to the read-only page around `address`, if that is allowed.
///
/// # Safety
/// The page holds no code.
pub(crate) unsafe fn with_writable_page(address: usize, change: impl FnOnce()) {
    const READ: usize = 1;
    const WRITE: usize = 2;
    // SAFETY: the page stays readable, and the caller vouches that nothing runs in it.
    let protect =
        |rights: usize| unsafe { syscall(MPROTECT, [address & !(page_bytes() - 1), page_bytes(), rights]) };
    if protect(READ | WRITE) == 0 {
        change();
        protect(READ);
    }
}

/// The kernel reads a signal mask before it looks at what to do with it, and sandboxes allow that call.
pub(crate) fn is_readable(address: usize) -> bool {
    // SAFETY: with an invalid operation, nothing changes.
    unsafe { syscall(SIGPROCMASK, [usize::MAX, address, 0, size_of::<u64>()]) == -EINVAL }
}

/// Fills `to` from `address` on, up to the first page that cannot be read. Returns the bytes that it copied.
pub(crate) fn copy_readable(pid: u32, address: usize, to: &mut [u64]) -> usize {
    let [ours, theirs] = [to.as_mut_ptr().expose_provenance(), address].map(|start| [start, size_of_val(to)]);
    // SAFETY: the kernel writes to `to` alone.
    let copied = unsafe { syscall(PROCESS_VM_READV, [pid as usize, exposed(&ours), 1, exposed(&theirs), 1]) };
    usize::try_from(copied).unwrap_or(0)
}
