//! Hooks that follow the program's objects, and time its compilations.

use std::sync::Arc;

use ash::vk::{self, CommandBuffer, Device, Queue, Result as Status};

use super::{Opaque, label, then};
use crate::chain::{self, array};
use crate::objects::{self, CommandPool};

hooks! { 0; observer, next, below;
    fn [vkGetDeviceQueue](device: Device, family: u32, index: u32, queue: *mut Queue) -> () {
        next();
        observer.objects.add_queue(*queue, [family, index]);
    }
    fn [vkGetDeviceQueue2](device: Device, info: &vk::DeviceQueueInfo2<'_>, queue: *mut Queue) -> () {
        next();
        observer.objects.add_queue(*queue, [info.queue_family_index, info.queue_index]);
    }
    fn [vkCreateRenderPass](device: Device, info: &vk::RenderPassCreateInfo<'_>, allocator: Opaque, pass: *mut vk::RenderPass) -> Status {
        let multiview = chain::find::<vk::RenderPassMultiviewCreateInfo<'_>>(info.p_next);
        let masks = multiview.map_or(&[][..], |it| array(it.p_view_masks, it.subpass_count));
        let masks = (0..info.subpass_count as usize).map(|subpass| masks.get(subpass).copied().unwrap_or(0));
        then(next(), || observer.objects.add_render_pass(*pass, masks.collect()))
    }
    fn [vkCreateRenderPass2, vkCreateRenderPass2KHR](device: Device, info: &vk::RenderPassCreateInfo2<'_>, allocator: Opaque, pass: *mut vk::RenderPass) -> Status {
        let masks = array(info.p_subpasses, info.subpass_count).iter().map(|subpass| subpass.view_mask);
        then(next(), || observer.objects.add_render_pass(*pass, masks.collect()))
    }
    fn [vkDestroyRenderPass](device: Device, pass: vk::RenderPass, allocator: Opaque) -> () {
        observer.objects.render_passes.remove(pass);
        next()
    }
    fn [vkCreateQueryPool](device: Device, info: &vk::QueryPoolCreateInfo<'_>, allocator: Opaque, pool: *mut vk::QueryPool) -> Status {
        then(next(), || observer.objects.query_pools.insert(*pool, info.query_type))
    }
    fn [vkDestroyQueryPool](device: Device, pool: vk::QueryPool, allocator: Opaque) -> () {
        observer.objects.query_pools.remove(pool);
        next()
    }
    fn [vkDestroyPipeline](device: Device, pipeline: vk::Pipeline, allocator: Opaque) -> () {
        observer.objects.pipeline_names.remove(pipeline);
        next()
    }
    fn [vkSetDebugUtilsObjectNameEXT](device: Device, info: &vk::DebugUtilsObjectNameInfoEXT<'_>) -> Status {
        observer.objects.set_name(info.object_type, info.object_handle, label(info.p_object_name));
        next()
    }
    fn [vkCreateGraphicsPipelines, vkCreateComputePipelines, vkCreateRayTracingPipelinesNV](
        device: Device, cache: Opaque, count: u32, infos: Opaque, allocator: Opaque, pipelines: Opaque) -> Status {
        observer.compile(count, next)
    }
    fn [vkCreateRayTracingPipelinesKHR](
        device: Device, deferred: Opaque, cache: Opaque, count: u32, infos: Opaque, allocator: Opaque, pipelines: Opaque) -> Status {
        observer.compile(count, next)
    }
    fn [vkCreateShadersEXT](device: Device, count: u32, infos: Opaque, allocator: Opaque, shaders: Opaque) -> Status {
        observer.compile(count, next)
    }
    fn [vkCreateCommandPool](device: Device, info: &vk::CommandPoolCreateInfo<'_>, allocator: Opaque, pool: *mut vk::CommandPool) -> Status {
        let (family, is_protected) = (info.queue_family_index, info.flags.contains(vk::CommandPoolCreateFlags::PROTECTED));
        then(next(), || if observer.timed_families.contains_key(&family) {
            observer.objects.command_pools.insert(*pool, CommandPool { family, is_protected });
        })
    }
    fn [vkDestroyCommandPool](device: Device, pool: vk::CommandPool, allocator: Opaque) -> () {
        observer.objects.command_pools.remove(pool);
        observer.objects.command_buffers.change(|all| all.retain(|_, buffer| buffer.pool != pool));
        next()
    }
    fn [vkAllocateCommandBuffers](device: Device, info: &vk::CommandBufferAllocateInfo<'_>, buffers: *mut CommandBuffer) -> Status {
        let (pool, is_secondary) = (info.command_pool, info.level == vk::CommandBufferLevel::SECONDARY);
        let entry = |handle: &CommandBuffer| (*handle, Arc::new(objects::CommandBuffer { pool, is_secondary, state: Default::default() }));
        then(next(), || if observer.objects.command_pools.get(pool).is_some() {
            observer.objects.command_buffers.change(|all| all.extend(array(buffers, info.command_buffer_count).iter().map(entry)));
        })
    }
    fn [vkFreeCommandBuffers](device: Device, pool: vk::CommandPool, count: u32, buffers: *const CommandBuffer) -> () {
        observer.objects.command_buffers.change(|all| array(buffers, count).iter().for_each(|buffer| _ = all.remove(buffer)));
        next()
    }
}
