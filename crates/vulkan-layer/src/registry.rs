//! Finding our state from a handle of the program's.

use std::ffi::CStr;
use std::sync::{Arc, PoisonError, RwLock};

use ash::vk;

use crate::adapter::Instance;
use crate::loader::dispatch_key;
use crate::observer::Observer;

pub(crate) struct InstanceEntry {
    pub(crate) instance: Arc<Instance>,
    pub(crate) is_measured: bool,
}

pub(crate) struct DeviceEntry {
    pub(crate) get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    /// The next layer's function for each of our hooks, in their groups.
    pub(crate) next: Vec<Vec<vk::PFN_vkVoidFunction>>,
    /// The functions of the extensions that only we have enabled.
    pub(crate) hidden: Vec<&'static CStr>,
    pub(crate) observer: Option<Observer>,
}

/// Its methods are unsafe because they look into a handle, which must be dispatchable, and null or valid.
pub(crate) struct Registry<T>(RwLock<Vec<(usize, Arc<T>)>>);

pub(crate) static INSTANCES: Registry<InstanceEntry> = Registry(RwLock::new(Vec::new()));
pub(crate) static DEVICES: Registry<DeviceEntry> = Registry(RwLock::new(Vec::new()));

impl<T> Registry<T> {
    pub(crate) unsafe fn add(&self, handle: impl vk::Handle, entry: T) {
        // SAFETY: the caller vouches for it.
        let key = unsafe { dispatch_key(handle) };
        self.0.write().unwrap_or_else(PoisonError::into_inner).push((key, Arc::new(entry)));
    }

    pub(crate) unsafe fn get(&self, handle: impl vk::Handle) -> Option<Arc<T>> {
        // SAFETY: the caller vouches for it.
        let key = unsafe { dispatch_key(handle) };
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        all.iter().find(|(known, _)| *known == key).map(|(_, entry)| Arc::clone(entry))
    }

    pub(crate) unsafe fn remove(&self, handle: impl vk::Handle) -> Option<Arc<T>> {
        // SAFETY: the caller vouches for it.
        let key = unsafe { dispatch_key(handle) };
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let place = all.iter().position(|(known, _)| *known == key)?;
        Some(all.swap_remove(place).1)
    }
}
