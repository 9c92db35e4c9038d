//! The interface between the Vulkan loader and its layers, as `vk_layer.h` has it.

use std::ffi::c_void;

use ash::vk;

use crate::chain;

const LINK_INFO: u32 = 0;
const DATA_CALLBACK: u32 = 1;

pub(crate) type SetLoaderData = unsafe extern "system" fn(vk::Device, *mut c_void) -> vk::Result;

/// `VkNegotiateLayerInterface`
#[repr(C)]
pub(crate) struct Negotiation {
    kind: u32,
    next: *mut c_void,
    pub(crate) version: u32,
    pub(crate) get_instance_proc_addr: Option<vk::PFN_vkGetInstanceProcAddr>,
    pub(crate) get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
    pub(crate) get_physical_device_proc_addr: vk::PFN_vkVoidFunction,
}

/// `VkLayerDeviceLink`, which has the layout of `VkLayerInstanceLink` too.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Link {
    next: *mut c_void,
    pub(crate) get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// In the link of an instance, this is another function.
    pub(crate) get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

/// The start of `VkLayerInstanceCreateInfo` and of `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct LayerCreateInfo {
    kind: vk::StructureType,
    next: *const c_void,
    function: u32,
    value: *mut c_void,
}

unsafe fn find(head: *const c_void, kind: vk::StructureType, function: u32) -> Option<*mut LayerCreateInfo> {
    // SAFETY: the caller vouches for the chain, and the loader's structures have this layout.
    unsafe {
        let own = chain::nodes(head).filter(|node| (**node).s_type == kind);
        own.map(|node| node.cast::<LayerCreateInfo>().cast_mut()).find(|info| (**info).function == function)
    }
}

/// The link to the next layer. The one after it is left for that layer to take.
///
/// # Safety
/// `head` is the chain with which the loader creates an instance or a device, and `kind` that of its own structures there.
pub(crate) unsafe fn take_link(head: *const c_void, kind: vk::StructureType) -> Option<Link> {
    // SAFETY: the loader owns these structures, and expects each layer to advance the link.
    unsafe {
        let info = find(head, kind, LINK_INFO)?;
        let link = *(*info).value.cast::<Link>().as_ref()?;
        (*info).value = link.next;
        Some(link)
    }
}

/// Undoes what the layers below have taken, so that a device can be created a second time.
///
/// # Safety
/// `link` was [taken](take_link) from this chain.
pub(crate) unsafe fn rewind(head: *const c_void, link: Link) {
    // SAFETY: the loader owns this structure.
    unsafe {
        find(head, vk::StructureType::LOADER_DEVICE_CREATE_INFO, LINK_INFO)
            .inspect(|info| (**info).value = link.next)
    };
}

/// The function that makes a command buffer of ours fit for the layers below.
///
/// # Safety
/// `head` is the chain with which the loader creates a device.
pub(crate) unsafe fn data_callback(head: *const c_void) -> Option<SetLoaderData> {
    // SAFETY: in this structure, the value is that function.
    unsafe {
        let info = find(head, vk::StructureType::LOADER_DEVICE_CREATE_INFO, DATA_CALLBACK)?;
        std::mem::transmute::<*mut c_void, Option<SetLoaderData>>((*info).value)
    }
}

/// What a device has in common with its queues and command buffers, and an instance with its physical devices.
///
/// # Safety
/// `handle` is dispatchable, and null or valid.
pub(crate) unsafe fn dispatch_key(handle: impl vk::Handle) -> usize {
    // SAFETY: the loader keeps a pointer at the start of each such object.
    unsafe { (handle.as_raw() as *const usize).as_ref().copied().unwrap_or(0) }
}
