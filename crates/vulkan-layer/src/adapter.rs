//! What an instance and a physical device have. Only what they advertise is ever asked of them.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use ash::{ext, khr, vk};
use stallscope_gpu_channel::{Api, Context};

/// All that we call beyond Vulkan 1.0. Some loaders have the functions of VK_EXT_debug_utils only under the instance.
const FUNCTIONS: [&CStr; 11] = [
    c"vkGetPhysicalDeviceFeatures2KHR",
    c"vkGetPhysicalDeviceSurfaceCapabilitiesKHR",
    c"vkGetPhysicalDeviceCalibrateableTimeDomainsEXT",
    c"vkGetPhysicalDeviceCalibrateableTimeDomainsKHR",
    c"vkGetPhysicalDeviceQueueFamilyPerformanceQueryPassesKHR",
    c"vkEnumeratePhysicalDeviceQueueFamilyPerformanceQueryCountersKHR",
    c"vkSetDebugUtilsObjectNameEXT",
    c"vkCmdBeginDebugUtilsLabelEXT",
    c"vkCmdEndDebugUtilsLabelEXT",
    c"vkQueueBeginDebugUtilsLabelEXT",
    c"vkQueueEndDebugUtilsLabelEXT",
];

/// An instance, as the layers below us show it.
pub(crate) struct Instance {
    pub(crate) api: ash::Instance,
    pub(crate) get_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    functions: [vk::PFN_vkVoidFunction; FUNCTIONS.len()],
}

impl Instance {
    /// Everything is looked up now. Later the loader answers with the top of the chain, or crashes while it creates a device.
    ///
    /// # Safety
    /// The function belongs to `handle`, which has just been created and outlives the result's use.
    pub(crate) unsafe fn new(get_proc_addr: vk::PFN_vkGetInstanceProcAddr, handle: vk::Instance) -> Self {
        // SAFETY: the caller vouches for both.
        unsafe {
            let api = ash::Instance::load(&ash::StaticFn { get_instance_proc_addr: get_proc_addr }, handle);
            Self { api, get_proc_addr, functions: FUNCTIONS.map(|name| get_proc_addr(handle, name.as_ptr())) }
        }
    }

    /// The function of this name if it is among [`FUNCTIONS`] and the instance has it, or else null.
    pub(crate) fn address(&self, name: &CStr) -> *const c_void {
        let found = FUNCTIONS.iter().zip(self.functions).find(|(known, _)| **known == name);
        found.and_then(|(_, function)| function).map_or(std::ptr::null(), |function| function as _)
    }
}

/// A physical device.
pub(crate) struct Adapter {
    pub(crate) instance: Arc<Instance>,
    pub(crate) handle: vk::PhysicalDevice,
    pub(crate) properties: vk::PhysicalDeviceProperties,
    pub(crate) features: vk::PhysicalDeviceFeatures,
    pub(crate) memory: vk::PhysicalDeviceMemoryProperties,
    pub(crate) families: Vec<vk::QueueFamilyProperties>,
    extensions: Vec<vk::ExtensionProperties>,
}

impl Adapter {
    /// # Safety
    /// `handle` belongs to `instance`.
    pub(crate) unsafe fn new(instance: Arc<Instance>, handle: vk::PhysicalDevice) -> Self {
        let api = &instance.api;
        // SAFETY: these are questions of Vulkan 1.0.
        unsafe {
            Self {
                handle,
                properties: api.get_physical_device_properties(handle),
                features: api.get_physical_device_features(handle),
                memory: api.get_physical_device_memory_properties(handle),
                families: api.get_physical_device_queue_family_properties(handle),
                extensions: api.enumerate_device_extension_properties(handle).unwrap_or_default(),
                instance,
            }
        }
    }

    pub(crate) fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|known| known.extension_name_as_c_str() == Ok(extension))
    }

    pub(crate) fn name(&self) -> String {
        self.properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A description without counters.
    pub(crate) fn context(&self) -> Context {
        let [major, minor, patch] = [vk::api_version_major, vk::api_version_minor, vk::api_version_patch]
            .map(|part| part(self.properties.api_version));
        let (pid, version) = (std::process::id().into(), format!("Vulkan {major}.{minor}.{patch}"));
        Context { pid, api: Api::Vulkan, version, renderer: self.name(), ..Context::default() }
    }

    /// Whether the queues of `family` can run our command buffers. Those for transfers or video alone cannot copy results.
    pub(crate) fn runs_commands(&self, family: u32) -> bool {
        let kinds = vk::QueueFlags::GRAPHICS | vk::QueueFlags::COMPUTE;
        self.families.get(family as usize).is_some_and(|it| it.queue_flags.intersects(kinds))
    }

    pub(crate) fn can_time(&self, family: u32) -> bool {
        self.runs_commands(family) && self.families[family as usize].timestamp_valid_bits > 0
    }

    /// The extension that reads the device's clock together with the samples', and its function for that.
    pub(crate) fn calibration(&self) -> Option<(&'static CStr, &'static CStr)> {
        let (extension, list, read) = [
            (
                ext::calibrated_timestamps::NAME,
                c"vkGetPhysicalDeviceCalibrateableTimeDomainsEXT",
                c"vkGetCalibratedTimestampsEXT",
            ),
            (
                khr::calibrated_timestamps::NAME,
                c"vkGetPhysicalDeviceCalibrateableTimeDomainsKHR",
                c"vkGetCalibratedTimestampsKHR",
            ),
        ]
        .into_iter()
        .find(|(extension, list, _)| self.has(extension) && !self.instance.address(list).is_null())?;
        let api = khr::calibrated_timestamps::InstanceFn::load(|_| self.instance.address(list));
        let (mut domains, mut count) = ([vk::TimeDomainKHR::from_raw(-1); 16], 16);
        // SAFETY: the two extensions have the same function, and the count is the array's.
        let _ = unsafe {
            (api.get_physical_device_calibrateable_time_domains_khr)(
                self.handle,
                &mut count,
                domains.as_mut_ptr(),
            )
        };
        [vk::TimeDomainKHR::DEVICE, vk::TimeDomainKHR::CLOCK_MONOTONIC]
            .iter()
            .all(|domain| domains.contains(domain))
            .then_some((extension, read))
    }
}
