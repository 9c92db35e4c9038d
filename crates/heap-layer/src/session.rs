//! The link to the recorder.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use stallscope_heap_channel::{Channel, PATH_VARIABLE};

use crate::{exports, sys};

const UNSTARTED: u8 = 0;
const STARTING: u8 = 1;
const STARTED: u8 = 2;

pub(crate) struct Session {
    /// Without one, every hook only passes its call on.
    channel: Option<Channel>,
    /// The path that the layer was loaded from, and the file that was there.
    pub(crate) library: Option<(&'static CStr, [u64; 2])>,
}

struct Once(AtomicU8, UnsafeCell<Session>);

// SAFETY: the session is written by the one thread that finds it unstarted, and read only once it has started.
unsafe impl Sync for Once {}

static SESSION: Once =
    Once(AtomicU8::new(UNSTARTED), UnsafeCell::new(Session { channel: None, library: None }));

unsafe extern "C" {
    /// `Dl_info` starts with the path.
    fn dladdr(address: usize, info: &mut [*const c_char; 4]) -> c_int;
}

impl Session {
    fn open() -> Self {
        let mut info = [core::ptr::null(); 4];
        // SAFETY: the loader keeps the path for as long as we are loaded. The environment is a list of strings.
        let (path, mut variables) = unsafe {
            let path = (dladdr(exports::base(), &mut info) != 0).then(|| CStr::from_ptr(info[0]));
            (path, sys::variables(sys::environ).map(|variable| CStr::from_ptr(variable).to_bytes_with_nul()))
        };
        let value = variables.find_map(|it| it.strip_prefix(PATH_VARIABLE.as_bytes())?.strip_prefix(b"="));
        Self {
            // In another pid namespace, the numbers in our messages would be those of other processes.
            channel: value
                .filter(|_| sys::is_in_namespace_of_proc())
                .and_then(|path| sys::with_file(CStr::from_bytes_with_nul(path).ok()?, Channel::map)),
            library: path.and_then(|path| Some((path, sys::readable_file(path)?))),
        }
    }

    /// The channel, as long as somebody means to read it and we may write to it.
    pub(crate) fn channel(&self) -> Option<&Channel> {
        self.channel.as_ref().filter(|channel| !channel.has_ended() && !sys::is_confined())
    }
}

pub(crate) fn current() -> Option<&'static Session> {
    // SAFETY: nothing writes to it once it has started.
    (SESSION.0.load(Acquire) == STARTED).then(|| unsafe { &*SESSION.1.get() })
}

/// Has `prepare` run and opens the session, unless that has been begun, or the C library has no environment yet.
pub(crate) fn start(prepare: fn()) {
    // SAFETY: only the pointer is read.
    let is_possible = current().is_none() && !sys::is_confined() && !unsafe { sys::environ }.is_null();
    if is_possible && SESSION.0.compare_exchange(UNSTARTED, STARTING, Relaxed, Relaxed).is_ok() {
        prepare();
        // SAFETY: this is the one thread that gets here, and nothing reads it yet.
        unsafe { *SESSION.1.get() = Session::open() };
        SESSION.0.store(STARTED, Release);
    }
}
