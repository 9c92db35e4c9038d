//! The driver's own counters, through `VK_KHR_performance_query`.

use ash::{khr, vk};

use crate::adapter::Adapter;

type Unit = vk::PerformanceCounterUnitKHR;
type Storage = vk::PerformanceCounterStorageKHR;

/// Their values for two passes do not add up.
const RATES: [Unit; 7] = [
    Unit::PERCENTAGE,
    Unit::BYTES_PER_SECOND,
    Unit::KELVIN,
    Unit::WATTS,
    Unit::VOLTS,
    Unit::AMPS,
    Unit::HERTZ,
];

/// A counter of one family of queues.
#[derive(Clone)]
pub(crate) struct Counter {
    pub(crate) group: String,
    pub(crate) name: String,
    pub(crate) index: u32,
    pub(crate) is_rate: bool,
    storage: Storage,
}

impl Counter {
    /// `bytes` are a `VkPerformanceCounterResultKHR`.
    pub(crate) fn value(&self, bytes: [u8; 8]) -> Option<f64> {
        let [half @ .., _, _, _, _] = bytes;
        Some(match self.storage {
            Storage::INT32 => i32::from_ne_bytes(half).into(),
            Storage::INT64 => i64::from_ne_bytes(bytes) as f64,
            Storage::UINT32 => u32::from_ne_bytes(half).into(),
            Storage::UINT64 => u64::from_ne_bytes(bytes) as f64,
            Storage::FLOAT32 => f32::from_ne_bytes(half).into(),
            Storage::FLOAT64 => f64::from_ne_bytes(bytes),
            _ => return None,
        })
    }
}

/// The extension, on a device that has it.
pub(crate) struct Extension<'a> {
    adapter: &'a Adapter,
    api: khr::performance_query::InstanceFn,
}

impl<'a> Extension<'a> {
    pub(crate) fn of(adapter: &'a Adapter) -> Option<Self> {
        let address = |name: &std::ffi::CStr| adapter.instance.address(name);
        let needed = [
            c"vkGetPhysicalDeviceFeatures2KHR",
            c"vkEnumeratePhysicalDeviceQueueFamilyPerformanceQueryCountersKHR",
            c"vkGetPhysicalDeviceQueueFamilyPerformanceQueryPassesKHR",
        ];
        if !adapter.has(khr::performance_query::NAME)
            || needed.into_iter().any(|name| address(name).is_null())
        {
            return None;
        }
        let mut own = vk::PhysicalDevicePerformanceQueryFeaturesKHR::default();
        let ask =
            khr::get_physical_device_properties2::InstanceFn::load(address).get_physical_device_features2_khr;
        // SAFETY: the device has the extension that the structure belongs to.
        unsafe { ask(adapter.handle, &mut vk::PhysicalDeviceFeatures2::default().push_next(&mut own)) };
        (own.performance_counter_query_pools == vk::TRUE)
            .then(|| Self { adapter, api: khr::performance_query::InstanceFn::load(address) })
    }

    /// Those of `family` that a query around a pass can count. The others need one around a whole command buffer, in which
    /// the program could then execute no secondary one.
    pub(crate) fn catalog(&self, family: u32) -> Vec<Counter> {
        let (list, device, mut count) = (
            self.api.enumerate_physical_device_queue_family_performance_query_counters_khr,
            self.adapter.handle,
            0,
        );
        // SAFETY: without arrays, only the count is written.
        let _ = unsafe { list(device, family, &mut count, std::ptr::null_mut(), std::ptr::null_mut()) };
        let mut counters = vec![vk::PerformanceCounterKHR::default(); count as usize];
        let mut descriptions = vec![vk::PerformanceCounterDescriptionKHR::default(); count as usize];
        // SAFETY: both arrays have that length.
        let result =
            unsafe { list(device, family, &mut count, counters.as_mut_ptr(), descriptions.as_mut_ptr()) };
        (0..count)
            .zip(counters.iter().zip(&descriptions))
            .filter(|(_, (it, _))| {
                result.as_raw() >= 0 && it.scope != vk::PerformanceCounterScopeKHR::COMMAND_BUFFER
            })
            .filter_map(|(index, (counter, description))| {
                let group = description.category_as_c_str().ok()?.to_string_lossy();
                Some(Counter {
                    group: if group.is_empty() { "driver".to_owned() } else { group.into_owned() },
                    name: description.name_as_c_str().ok()?.to_string_lossy().into_owned(),
                    index,
                    is_rate: RATES.contains(&counter.unit),
                    storage: counter.storage,
                })
            })
            .collect()
    }

    /// Whether one run of a command buffer counts all of them. We cannot run the program's work twice.
    pub(crate) fn fit_one_pass(&self, family: u32, indices: &[u32]) -> bool {
        let info = vk::QueryPoolPerformanceCreateInfoKHR::default()
            .queue_family_index(family)
            .counter_indices(indices);
        let (ask, mut passes) = (self.api.get_physical_device_queue_family_performance_query_passes_khr, 0);
        // SAFETY: the indices come from this family's catalog.
        unsafe { ask(self.adapter.handle, &info, &mut passes) };
        passes == 1
    }
}
