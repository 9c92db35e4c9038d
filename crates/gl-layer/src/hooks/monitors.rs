//! The functions of GL_AMD_performance_monitor. They go to the driver if it has the extension, and to
//! [`Monitors`] otherwise. This is where the program's pointers are read and written; the extension's
//! specification says how much room is behind each, which is what every `unsafe` block here relies on.

use std::ffi::c_char;

use crate::context::Context;
use crate::current;
use crate::gl::{INVALID_OPERATION, INVALID_VALUE};
use crate::monitors::{Monitors, Outcome};

/// # Safety
/// `to` is null, or has room for the value.
pub(super) unsafe fn put<T: Copy>(to: *mut T, value: T) {
    // SAFETY: the caller vouches for it.
    unsafe { put_all(to, 1, &[value]) };
}

/// Writes as many of `values` as fit, and returns how many those are.
///
/// # Safety
/// `to` is null, or has the stated room.
unsafe fn put_all<T: Copy>(to: *mut T, room: i32, values: &[T]) -> i32 {
    let count = if to.is_null() { 0 } else { room.clamp(0, values.len() as i32) };
    // SAFETY: the caller vouches for it.
    values
        .iter()
        .take(count as usize)
        .enumerate()
        .for_each(|(index, value)| unsafe { to.add(index).write_unaligned(*value) });
    count
}

/// # Safety
/// `to` is null or has the stated room, and `length` is null or has room for a number.
unsafe fn put_text(text: &str, room: i32, length: *mut i32, to: *mut c_char) {
    // SAFETY: the caller vouches for both, and the last byte of the room is kept for the zero.
    unsafe {
        if room <= 0 || to.is_null() {
            return put(length, text.len() as i32);
        }
        let written = put_all(to.cast(), room - 1, text.as_bytes());
        put(to.add(written as usize), 0);
        put(length, written);
    }
}

/// # Safety
/// `from` is null, or has the stated count of ids.
pub(super) unsafe fn ids(from: *const u32, count: i32) -> Outcome<Vec<u32>> {
    let count = usize::try_from(count).map_err(|_| INVALID_VALUE)?;
    // SAFETY: the caller vouches for it.
    Ok(if from.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(from, count) }.to_vec() })
}

fn ours(context: &mut Context) -> Outcome<&mut Monitors> {
    context.monitors.as_mut().ok_or(INVALID_OPERATION)
}

/// Runs `provided` and raises its error, unless the driver has the extension: then `native`.
fn either(native: impl FnOnce(), provided: impl FnOnce(&mut Context) -> Outcome) {
    let is_native = current::with(|context| {
        if !context.driver.has_monitors
            && let Err(error) = provided(context)
        {
            context.errors.raise(error);
        }
        context.driver.has_monitors
    });
    if is_native != Some(false) {
        native();
    }
}

fn begin(context: &mut Context, monitor: u32) -> Outcome {
    let program_targets = context.program_targets.clone();
    let targets = ours(context)?.needs(monitor, &program_targets)?;
    targets.iter().for_each(|target| context.end_own_query(*target));
    ours(context)?.begin(monitor, targets)
}

fn note_ended(monitors: &[u32]) {
    current::with(|context| context.open_monitors.retain(|open| !monitors.contains(open)));
}

hooks! { next;
    fn [glGetPerfMonitorGroupsAMD](count: *mut i32, room: i32, groups: *mut u32) -> () {
        either(next, |context| {
            let all = ours(context)?.groups();
            // SAFETY: as specified.
            unsafe { (put(count, all.len() as i32), put_all(groups, room, &all)) };
            Ok(())
        })
    }
    fn [glGetPerfMonitorCountersAMD](group: u32, count: *mut i32, limit: *mut i32, room: i32, counters: *mut u32) -> () {
        either(next, |context| {
            let all = ours(context)?.counters(group)?;
            // SAFETY: as specified.
            unsafe { (put(count, all.len() as i32), put(limit, all.len() as i32), put_all(counters, room, &all)) };
            Ok(())
        })
    }
    fn [glGetPerfMonitorGroupStringAMD](group: u32, room: i32, length: *mut i32, text: *mut c_char) -> () {
        // SAFETY: as specified.
        either(next, |context| ours(context)?.group_name(group).map(|name| unsafe { put_text(name, room, length, text) }))
    }
    fn [glGetPerfMonitorCounterStringAMD](group: u32, counter: u32, room: i32, length: *mut i32, text: *mut c_char) -> () {
        // SAFETY: as specified.
        either(next, |context| ours(context)?.counter((group, counter)).map(|it| unsafe { put_text(it.name, room, length, text) }))
    }
    fn [glGetPerfMonitorCounterInfoAMD](group: u32, counter: u32, what: u32, data: *mut u8) -> () {
        // SAFETY: as specified, there is room for what was asked for.
        either(next, |context| ours(context)?.info((group, counter), what).map(|info| _ = unsafe { put_all(data, i32::MAX, &info) }))
    }

    fn [glGenPerfMonitorsAMD](count: i32, monitors: *mut u32) -> () {
        either(next, |context| {
            let all = ours(context)?;
            let new: Vec<u32> = (0..count).take_while(|_| !monitors.is_null()).map(|_| all.generate()).collect();
            // SAFETY: as specified.
            unsafe { put_all(monitors, count, &new) };
            if count < 0 { Err(INVALID_VALUE) } else { Ok(()) }
        })
    }
    fn [glDeletePerfMonitorsAMD](count: i32, monitors: *const u32) -> () {
        // SAFETY: as specified.
        let destroyed = unsafe { ids(monitors, count) };
        note_ended(destroyed.as_deref().unwrap_or_default());
        either(next, |context| ours(context)?.delete(&destroyed?))
    }
    fn [glSelectPerfMonitorCountersAMD](monitor: u32, enable: u8, group: u32, count: i32, counters: *const u32) -> () {
        either(next, |context| {
            // SAFETY: as specified.
            let was_open = ours(context)?.select(monitor, enable != 0, group, &unsafe { ids(counters, count) }?)?;
            if was_open { begin(context, monitor) } else { Ok(()) }
        })
    }

    fn [glBeginPerfMonitorAMD](monitor: u32) -> () {
        let native = || {
            current::with(|context| context.before_monitor(monitor));
            next();
        };
        either(native, |context| begin(context, monitor))
    }
    fn [glEndPerfMonitorAMD](monitor: u32) -> () {
        note_ended(&[monitor]);
        either(next, |context| ours(context)?.end(monitor))
    }
    fn [glGetPerfMonitorCounterDataAMD](monitor: u32, what: u32, room: i32, data: *mut u8, written: *mut i32) -> () {
        either(next, |context| {
            let bytes = ours(context)?.data(monitor, what, if data.is_null() { 0 } else { room.max(0) as usize })?;
            if data.is_null() {
                return Err(INVALID_OPERATION);
            }
            // SAFETY: as specified.
            unsafe { put(written, put_all(data, room, &bytes)) };
            Ok(())
        })
    }
}
