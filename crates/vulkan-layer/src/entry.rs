//! What the loader calls: the layer's one export, the lookup of functions, and the lives of instances and devices.

use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::Arc;

use ash::{khr, vk};
use stallscope_gpu_channel::{Message, Outbox, contain_panics, session};

use crate::adapter::{Adapter, Instance};
use crate::chain::{array, text};
use crate::create::Additions;
use crate::driver::Driver;
use crate::hooks::{GROUPS, Hooks};
use crate::loader::{self, Negotiation};
use crate::registry::{DEVICES, DeviceEntry, INSTANCES, InstanceEntry};

type Allocator<'a> = *const vk::AllocationCallbacks<'a>;

const INTERFACE_VERSION: u32 = 2;
/// Zink draws OpenGL with Vulkan, and the GL layer counts its frames.
const ZINK: &CStr = c"mesa zink";

const UNMEASURED: &str = "A Vulkan device is not measured, because it could not be created with the features for queries. \
    Its driver refused them, or the program cannot read /proc/self/mem.";

#[unsafe(no_mangle)]
extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(interface: &mut Negotiation) -> vk::Result {
    if interface.version < INTERFACE_VERSION {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    interface.version = INTERFACE_VERSION;
    interface.get_instance_proc_addr = Some(get_instance_proc_addr);
    interface.get_device_proc_addr = Some(get_device_proc_addr);
    interface.get_physical_device_proc_addr = None;
    vk::Result::SUCCESS
}

fn erased(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: whoever looks a function up casts it back to its type.
    unsafe { transmute::<*const (), vk::PFN_vkVoidFunction>(function) }
}

fn groups(is_measured: bool, is_lavapipe: bool) -> &'static [Hooks] {
    if is_measured { &GROUPS[..GROUPS.len() - usize::from(!is_lavapipe)] } else { &[] }
}

/// Our function in place of `next`, which the next layer has under `name`, if it is among `groups`.
fn device_function(name: &CStr, next: vk::PFN_vkVoidFunction, groups: &[Hooks]) -> vk::PFN_vkVoidFunction {
    let hook = || {
        groups.iter().copied().flatten().find(|(known, _)| known.as_bytes() == name.to_bytes()).map(|it| it.1)
    };
    match name.to_bytes() {
        b"vkGetDeviceProcAddr" => erased(get_device_proc_addr as _),
        b"vkDestroyDevice" => erased(destroy_device as _),
        _ => next.and_then(|_| hook()).map_or(next, erased),
    }
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a string, and an instance or null.
    unsafe {
        match text(name).to_bytes() {
            b"vkGetInstanceProcAddr" => erased(get_instance_proc_addr as _),
            b"vkCreateInstance" => erased(create_instance as _),
            b"vkDestroyInstance" => erased(destroy_instance as _),
            b"vkCreateDevice" => erased(create_device as _),
            _ => {
                let entry = INSTANCES.get(instance)?;
                device_function(
                    text(name),
                    (entry.instance.get_proc_addr)(instance, name),
                    groups(entry.is_measured, false),
                )
            }
        }
    }
}

unsafe extern "system" fn get_device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a device and a string.
    unsafe {
        let entry = DEVICES.get(device).filter(|entry| !entry.hidden.contains(&text(name)))?;
        let groups = groups(
            entry.observer.is_some(),
            entry.observer.as_ref().is_some_and(|it| it.pools.driver.is_lavapipe),
        );
        device_function(text(name), (entry.get_proc_addr)(device, name), groups)
    }
}

unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo<'_>,
    allocator: Allocator<'_>,
    instance: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: the loader vouches for the arguments, and the next layer's function has this type.
    unsafe {
        let link = loader::take_link(info.p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO);
        let next = link.and_then(|link| {
            (link.get_instance_proc_addr)(vk::Instance::null(), c"vkCreateInstance".as_ptr())
        });
        let Some((link, next)) = link.zip(next) else { return vk::Result::ERROR_INITIALIZATION_FAILED };
        let engine = info.p_application_info.as_ref().map(|application| text(application.p_engine_name));
        let is_measured = engine != Some(ZINK) && contain_panics(session).is_some();
        // The extensions that we add to a device need this one. The loader provides it where a driver does not.
        let needed = khr::get_physical_device_properties2::NAME;
        let mut extensions = array(info.pp_enabled_extension_names, info.enabled_extension_count).to_vec();
        if is_measured && extensions.iter().all(|name| text(*name) != needed) {
            extensions.push(needed.as_ptr());
        }
        let next = transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateInstance>(next);
        let result = next(&info.enabled_extension_names(&extensions), allocator, instance);
        if result == vk::Result::SUCCESS {
            let below = Arc::new(Instance::new(link.get_instance_proc_addr, *instance));
            INSTANCES.add(*instance, InstanceEntry { instance: below, is_measured });
        }
        result
    }
}

unsafe extern "system" fn destroy_instance(instance: vk::Instance, allocator: Allocator<'_>) {
    // SAFETY: the program vouches for the arguments.
    unsafe {
        INSTANCES
            .remove(instance)
            .inspect(|entry| (entry.instance.api.fp_v1_0().destroy_instance)(instance, allocator))
    };
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    allocator: Allocator<'_>,
    device: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the loader vouches for the arguments, and the next layer's function has this type.
    unsafe {
        let found = || {
            let (entry, link) = (
                INSTANCES.get(physical)?,
                loader::take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?,
            );
            let next =
                (link.get_instance_proc_addr)(entry.instance.api.handle(), c"vkCreateDevice".as_ptr())?;
            let next = transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateDevice>(next);
            Some((entry, link, link.get_device_proc_addr?, next))
        };
        let Some((entry, link, get_proc_addr, next)) = found() else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let mut prepared = contain_panics(|| {
            let (session, callback) =
                (session().filter(|_| entry.is_measured)?, loader::data_callback(info.p_next)?);
            let adapter = Adapter::new(Arc::clone(&entry.instance), physical);
            Some((Additions::new(session, &adapter, info)?, adapter, callback))
        });
        // The loader has left a pointer there for itself.
        let (create, given) =
            (|info: &vk::DeviceCreateInfo<'_>| next(physical, info, allocator, device), *device);
        prepared.take_if(|(additions, ..)| additions.create(info, create) != vk::Result::SUCCESS);
        if prepared.is_none() {
            loader::rewind(info.p_next, link);
            device.write(given);
            if let Err(error) = create(info).result() {
                return error;
            } else if let Some(session) = contain_panics(|| session().filter(|_| entry.is_measured)) {
                Outbox::new(&session.channel).send(&Message::Problem(UNMEASURED.to_owned()));
            }
        }
        let next = |(name, _): &(&str, _)| {
            let name = std::ffi::CString::new(*name).ok()?;
            get_proc_addr(*device, name.as_ptr()).or_else(|| erased(entry.instance.address(&name).cast()))
        };
        let hidden = prepared.iter().flat_map(|(additions, ..)| additions.hidden.clone()).collect();
        let observer = prepared.and_then(|(additions, adapter, callback)| {
            contain_panics(|| Some(additions.observe(Driver::new(adapter, *device, get_proc_addr, callback))))
        });
        DEVICES.add(
            *device,
            DeviceEntry {
                get_proc_addr,
                next: GROUPS.iter().map(|group| group.iter().map(next).collect()).collect(),
                hidden,
                observer,
            },
        );
        vk::Result::SUCCESS
    }
}

unsafe extern "system" fn destroy_device(device: vk::Device, allocator: Allocator<'_>) {
    // SAFETY: the program vouches for the arguments, and the next layer's function has this type.
    unsafe {
        let Some(entry) = DEVICES.remove(device) else { return };
        entry.observer.iter().for_each(|observer| observer.destroy());
        if let Some(next) = (entry.get_proc_addr)(device, c"vkDestroyDevice".as_ptr()) {
            transmute::<unsafe extern "system" fn(), vk::PFN_vkDestroyDevice>(next)(device, allocator);
        }
    }
}
