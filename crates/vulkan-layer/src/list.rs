//! Listing the counters of each device, in a process that exists only for that.

use std::sync::Arc;

use ash::{khr, vk};
use stallscope_gpu_channel::{Message, Offer, SPAN, answer_listing};

use crate::adapter::{Adapter, Instance};
use crate::counters;
use crate::performance::Extension;

fn offers(adapter: &Adapter) -> Vec<Offer> {
    let families =
        Vec::from_iter((0..adapter.families.len() as u32).filter(|family| adapter.can_time(*family)));
    let portable =
        [&SPAN].into_iter().chain(counters::portable(&adapter.features)).filter(|_| !families.is_empty());
    let mut offers = Vec::from_iter(portable.map(|it| Offer {
        group: String::new(),
        name: it.name.to_owned(),
        limit: None,
    }));
    let extension = Extension::of(adapter);
    for (extension, family) in
        extension.iter().flat_map(|it| families.iter().map(move |family| (it, *family)))
    {
        for counter in
            extension.catalog(family).into_iter().filter(|it| extension.fit_one_pass(family, &[it.index]))
        {
            let offer = Offer { group: counter.group, name: counter.name, limit: None };
            offers.extend((!offers.contains(&offer)).then_some(offer));
        }
    }
    offers
}

fn messages() -> Result<Vec<Message>, &'static str> {
    const NO_DEVICE: &str = "Vulkan has no device; check its driver with `vulkaninfo`";
    let extensions = [khr::get_physical_device_properties2::NAME.as_ptr()];
    // SAFETY: the loader stays loaded, and the instance alive, until the process exits.
    unsafe {
        let entry = ash::Entry::load().map_err(
            |_| "libvulkan.so.1 is not installed; install your distribution's package, such as libvulkan1",
        )?;
        let info = vk::InstanceCreateInfo::default().enabled_extension_names(&extensions);
        let handle = entry.create_instance(&info, None).map_err(|_| NO_DEVICE)?.handle();
        let instance = Arc::new(Instance::new(entry.static_fn().get_instance_proc_addr, handle));
        std::mem::forget(entry);
        let devices =
            instance.api.enumerate_physical_devices().ok().filter(|all| !all.is_empty()).ok_or(NO_DEVICE)?;
        let describe = |device| {
            let adapter = Adapter::new(Arc::clone(&instance), device);
            [Message::Context(adapter.context())]
                .into_iter()
                .chain(offers(&adapter).into_iter().map(Message::Offer))
        };
        Ok(devices.into_iter().flat_map(describe).collect())
    }
}

pub(crate) extern "C" fn run_if_asked() {
    answer_listing(|| messages().unwrap_or_else(|problem| vec![Message::Problem(problem.to_owned())]));
}
