//! The GL functions that the layer calls for itself.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char};

/// Declares functions of the system's GL libraries. One that is missing does nothing and returns zero.
/// Only those that cannot be given a bad pointer may be declared without `unsafe`.
macro_rules! system {
    ($($($keyword:ident)+: $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)?;)*) => {$(
        #[allow(clippy::too_many_arguments)]
        pub(crate) $($keyword)+ $name($($argument: $kind),*) $(-> $result)? {
            type Function = unsafe extern "C" fn($($kind),*) $(-> $result)?;
            static SYMBOL: $crate::linker::Symbol = $crate::linker::Symbol::new(concat!(stringify!($name), "\0"));
            // SAFETY: the signature is the one in the Khronos registry.
            SYMBOL.real().map(|found| unsafe { std::mem::transmute::<$crate::linker::Pointer, Function>(found)($($argument),*) }).unwrap_or_default()
        }
    )*};
}
pub(crate) use system;

pub(crate) const COMPILE_AND_EXECUTE: u32 = 0x1301;
pub(crate) const RENDERER: u32 = 0x1F01;
pub(crate) const VERSION: u32 = 0x1F02;
pub(crate) const EXTENSIONS: u32 = 0x1F03;
pub(crate) const NUM_EXTENSIONS: u32 = 0x821D;
pub(crate) const CURRENT_QUERY: u32 = 0x8865;
pub(crate) const QUERY_RESULT: u32 = 0x8866;
pub(crate) const QUERY_RESULT_AVAILABLE: u32 = 0x8867;
pub(crate) const QUERY_BUFFER: u32 = 0x9192;
pub(crate) const QUERY_BUFFER_BINDING: u32 = 0x9193;
pub(crate) const SAMPLES_PASSED: u32 = 0x8914;
pub(crate) const ANY_SAMPLES_PASSED: u32 = 0x8C2F;
pub(crate) const ANY_SAMPLES_PASSED_CONSERVATIVE: u32 = 0x8D6A;

pub(crate) const INVALID_ENUM: u32 = 0x500;
pub(crate) const INVALID_VALUE: u32 = 0x501;
pub(crate) const INVALID_OPERATION: u32 = 0x502;

pub(crate) const COUNTER_TYPE: u32 = 0x8BC0;
pub(crate) const COUNTER_RANGE: u32 = 0x8BC1;
pub(crate) const UNSIGNED_INT: u32 = 0x1405;
pub(crate) const UNSIGNED_INT64: u32 = 0x8BC2;
pub(crate) const PERFMON_RESULT_AVAILABLE: u32 = 0x8BC4;
pub(crate) const PERFMON_RESULT_SIZE: u32 = 0x8BC5;
pub(crate) const PERFMON_RESULT: u32 = 0x8BC6;

system! {
    fn: glGetError() -> u32;
    fn: glGetString(name: u32) -> *const c_char;
    fn: glGetStringi(name: u32, index: u32) -> *const c_char;
    unsafe fn: glGetIntegerv(name: u32, values: *mut u32);
    fn: glBindBuffer(target: u32, buffer: u32);

    unsafe fn: glGenQueries(count: i32, names: *mut u32);
    unsafe fn: glGenQueriesEXT(count: i32, names: *mut u32);
    unsafe fn: glDeleteQueries(count: i32, names: *const u32);
    unsafe fn: glDeleteQueriesEXT(count: i32, names: *const u32);
    fn: glBeginQuery(target: u32, name: u32);
    fn: glEndQuery(target: u32);
    fn: glFlush();
    fn: glQueryCounter(name: u32, target: u32);
    fn: glQueryCounterEXT(name: u32, target: u32);
    fn: glGetQueryiv(target: u32, what: u32, value: &mut u32);
    fn: glGetQueryivEXT(target: u32, what: u32, value: &mut u32);
    fn: glGetQueryObjectuiv(name: u32, what: u32, value: &mut u32);
    fn: glGetQueryObjectuivEXT(name: u32, what: u32, value: &mut u32);
    fn: glGetQueryObjectui64v(name: u32, what: u32, value: &mut u64);
    fn: glGetQueryObjectui64vEXT(name: u32, what: u32, value: &mut u64);

    unsafe fn: glGetPerfMonitorGroupsAMD(count: &mut i32, room: i32, groups: *mut u32);
    unsafe fn: glGetPerfMonitorCountersAMD(group: u32, count: &mut i32, limit: &mut i32, room: i32, counters: *mut u32);
    unsafe fn: glGetPerfMonitorGroupStringAMD(group: u32, room: i32, length: &mut i32, text: *mut u8);
    unsafe fn: glGetPerfMonitorCounterStringAMD(group: u32, counter: u32, room: i32, length: &mut i32, text: *mut u8);
    fn: glGetPerfMonitorCounterInfoAMD(group: u32, counter: u32, what: u32, data: &mut [u32; 4]);
    unsafe fn: glGenPerfMonitorsAMD(count: i32, monitors: *mut u32);
    unsafe fn: glDeletePerfMonitorsAMD(count: i32, monitors: *const u32);
    unsafe fn: glSelectPerfMonitorCountersAMD(monitor: u32, enable: u8, group: u32, count: i32, counters: *const u32);
    fn: glBeginPerfMonitorAMD(monitor: u32);
    fn: glEndPerfMonitorAMD(monitor: u32);
    unsafe fn: glGetPerfMonitorCounterDataAMD(monitor: u32, what: u32, room: i32, data: *mut u32, written: &mut i32);
}

/// State that is one number.
pub(crate) fn integer(name: u32) -> u32 {
    // The layer asks only for single numbers. The rest is a margin.
    let mut values = [0; 16];
    // SAFETY: there is room for it.
    unsafe { glGetIntegerv(name, values.as_mut_ptr()) };
    values[0]
}

/// `glGetString`, or with an index `glGetStringi`.
pub(crate) fn string(name: u32, index: Option<u32>) -> String {
    let text = index.map_or_else(|| glGetString(name), |index| glGetStringi(name, index));
    // SAFETY: both return null, or a string that ends in a zero.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// An error that the program has yet to see: one that we cleared before a call of ours, or one of our own
/// extension's. As in the driver, the first is kept.
#[derive(Default)]
pub(crate) struct Errors(Option<u32>);

impl Errors {
    pub(crate) fn raise(&mut self, error: u32) {
        self.0 = self.0.or(first_error()).or(Some(error));
    }

    /// Returns whether `calls` succeeded. The program does not see their errors.
    pub(crate) fn attempt(&mut self, calls: impl FnOnce()) -> bool {
        self.0 = self.0.or(first_error());
        calls();
        first_error().is_none()
    }

    pub(crate) fn take(&mut self) -> Option<u32> {
        self.0.take()
    }
}

/// Clears the driver's flags. A lost context reports its loss again and again, hence the bound.
fn first_error() -> Option<u32> {
    std::iter::repeat_with(glGetError).take(8).take_while(|error| *error != 0).reduce(|first, _| first)
}
