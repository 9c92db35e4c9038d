//! Which context is current on each thread.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use crate::context::Context;
use crate::hud::Hud;
use crate::window::ContextHandle;
use crate::{contain_panics, session};

type Entry = (ContextHandle, Arc<Mutex<Context>>);

static ALL: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
thread_local!(static CURRENT: RefCell<Option<Entry>> = const { RefCell::new(None) });

/// Runs `work` on the calling thread's context, if it has one.
pub(crate) fn with<T>(work: impl FnOnce(&mut Context) -> T) -> Option<T> {
    contain_panics(|| {
        CURRENT.try_with(|current| Some(work(&mut *current.borrow().as_ref()?.1.try_lock().ok()?))).ok()?
    })
}

/// Asks the window system what is current.
pub(crate) fn refresh() {
    let update = |current: &RefCell<Option<Entry>>| {
        if !current.borrow().as_ref().is_some_and(|(known, _)| known.is_current()) {
            let entry = ContextHandle::current().and_then(entry);
            current.replace(entry);
            with(Context::enter);
        }
    };
    contain_panics(|| CURRENT.try_with(update).ok());
}

/// After a context was made current. One that was destroyed is gone by then, and the new one may have its address.
pub(crate) fn switched() {
    if with(|context| context.is_retired) == Some(true) {
        let _ = CURRENT.try_with(RefCell::take);
    }
    refresh();
}

fn entry(handle: ContextHandle) -> Option<Entry> {
    let mut all = ALL.lock().ok()?;
    if all.iter().all(|(known, _)| *known != handle) {
        all.push((handle, Arc::new(Mutex::new(Context::new(session()?, handle.system)))));
    }
    all.iter().find(|(known, _)| *known == handle).cloned()
}

/// Forgets the contexts that are about to be destroyed. One that is current lives on until it is released.
pub(crate) fn forget(is_being_destroyed: impl Fn(&ContextHandle) -> bool) {
    contain_panics(|| {
        let destroyed: Vec<Entry> =
            ALL.lock().ok()?.extract_if(.., |(handle, _)| is_being_destroyed(handle)).collect();
        destroyed
            .iter()
            .filter_map(|(_, context)| context.lock().ok()?.hud.replace(Hud::disabled()))
            .for_each(Hud::destroy);
        Some(())
    });
}

/// Frees our rings in the channel for later processes.
pub(crate) extern "C" fn release_rings() {
    for (_, context) in ALL.try_lock().iter().flat_map(|all| all.iter()) {
        context.try_lock().iter_mut().for_each(|context| context.outbox.close());
    }
}
