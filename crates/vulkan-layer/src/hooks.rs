//! The functions of a device that the layer puts in place of the driver's.
#![allow(non_snake_case, non_camel_case_types)]

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ash::vk::{self, CommandBuffer, Device, Queue, Result as Status};
use stallscope_gpu_channel::{Absence, Work};

use crate::chain::{self, array};
use crate::encoder::{Contents, Encoder, Rendering};
use crate::frames::Awaited;
use crate::names::LONGEST_LABEL;
use crate::objects::{self, CommandPool};
use crate::observer::Observer;
use crate::queries::Kind;
use crate::recorded::{Mark, Subject};
use crate::registry::DEVICES;

/// A pointer or a handle that we only pass on.
type Opaque = *const c_void;

const SUCCESS: Status = Status::SUCCESS;

/// Defines hooks, each under one or more names, and lists them in `HOOKS`. In a body, the first name stands for the device's
/// [`Observer`], the second passes the call on as it came, and the third is the next layer's function.
macro_rules! hooks {
    ($observer:ident, $next:ident, $below:ident; $(fn [$($name:ident),+] $parameters:tt -> $result:ty $body:block)*) => {
        #[allow(clippy::enum_variant_names)]
        enum Hook { $($($name,)+)* }

        pub(crate) const HOOKS: &[(&str, *const ())] = &[$($((stringify!($name), $name as *const ()),)+)*];

        $($(hooks!(@one $observer $next $below $name $parameters $result $body);)+)*
    };
    (@one $observer:ident $next:ident $below:ident $name:ident
        ($handle:ident: $dispatchable:ty $(, $argument:ident: $kind:ty)*) $result:ty $body:block) => {
        unsafe extern "C-unwind" fn $name($handle: $dispatchable $(, $argument: $kind)*) -> $result {
            type Function = unsafe extern "C-unwind" fn($dispatchable $(, $kind)*) -> $result;
            // SAFETY: the program vouches for its arguments as Vulkan asks it to, and the next layer's function has this type.
            unsafe {
                let Some(entry) = DEVICES.get($handle) else { return Default::default() };
                let Some($below) = entry.next[Hook::$name as usize] else { return Default::default() };
                let $below = std::mem::transmute::<unsafe extern "system" fn(), Function>($below);
                let $next = || $below($handle $(, $argument)*);
                let Some($observer) = &entry.observer else { return $next() };
                $body
            }
        }
    };
}

/// Runs `note` if the call has succeeded.
fn then(status: Status, note: impl FnOnce()) -> Status {
    if status == SUCCESS {
        note();
    }
    status
}

unsafe fn label(text: *const c_char) -> Arc<str> {
    // SAFETY: the caller has it from the program.
    let text = unsafe { chain::text(text) }.to_string_lossy();
    text[..text.floor_char_boundary(LONGEST_LABEL)].into()
}

fn render(
    observer: &Observer,
    buffer: CommandBuffer,
    subject: Subject,
    rendering: Rendering,
    begin: impl FnOnce(),
) {
    observer.encode(buffer, |encoder| encoder.before_rendering(subject, rendering));
    begin();
    observer.encode(buffer, Encoder::enter_subpass);
}

fn subject(object: Option<Arc<str>>, area: vk::Rect2D) -> Subject {
    Subject { work: Work::Render, object, area: Some([area.extent.width, area.extent.height]) }
}

fn render_pass(
    observer: &Observer,
    buffer: CommandBuffer,
    info: &vk::RenderPassBeginInfo<'_>,
    contents: vk::SubpassContents,
    begin: impl FnOnce(),
) {
    let (name, view_masks) = observer
        .objects
        .render_passes
        .get(info.render_pass)
        .map(|it| (it.name, it.view_masks))
        .unwrap_or_default();
    render(
        observer,
        buffer,
        subject(name, info.render_area),
        Rendering::new(view_masks, contents.into()),
        begin,
    );
}

/// Runs `command` between two calls of the encoder.
fn leaving_subpass(
    observer: &Observer,
    buffer: CommandBuffer,
    command: impl FnOnce(),
    after: impl FnOnce(&mut Encoder),
) {
    observer.encode(buffer, Encoder::leave_subpass);
    command();
    observer.encode(buffer, after);
}

fn dispatch(observer: &Observer, buffer: CommandBuffer, work: Work, command: impl FnOnce()) {
    let is_pass = observer.encode(buffer, |encoder| encoder.before_dispatch(work));
    command();
    if is_pass == Some(true) {
        observer.encode(buffer, Encoder::end_pass);
    }
}

/// The statistics of vertices must not be active when a mesh shader runs.
fn draw_meshes(observer: &Observer, buffer: CommandBuffer, command: impl FnOnce()) {
    observer.encode(buffer, |encoder| encoder.abandon(Kind::Graphics, Absence::Uncountable));
    command();
}

fn program_query(observer: &Observer, buffer: CommandBuffer, pool: vk::QueryPool, is_open: bool) {
    if let Some(kind) = observer.objects.query_pools.get(pool) {
        observer.encode(buffer, |encoder| encoder.program_query(kind, is_open));
    }
}

fn acquire(observer: &Observer, call: impl FnOnce() -> Status) -> Status {
    observer.timeline(|timeline| timeline.frames.before_acquire());
    observer.wait(Awaited::Display, call)
}

fn releasing<T>(observer: &Observer, fences: &[vk::Fence], call: impl FnOnce() -> T) -> T {
    observer.timeline(|timeline| timeline.release_fences(fences));
    call()
}

hooks! { observer, next, below;
    // Objects
    fn [vkGetDeviceQueue](device: Device, family: u32, index: u32, queue: *mut Queue) -> () {
        next();
        observer.objects.queues.insert(*queue, [family, index]);
    }
    fn [vkGetDeviceQueue2](device: Device, info: &vk::DeviceQueueInfo2<'_>, queue: *mut Queue) -> () {
        next();
        observer.objects.queues.insert(*queue, [info.queue_family_index, info.queue_index]);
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

    // The lives of command buffers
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
    fn [vkBeginCommandBuffer](buffer: CommandBuffer, info: &vk::CommandBufferBeginInfo<'_>) -> Status {
        then(next(), || _ = observer.after_begin(buffer, info))
    }
    fn [vkEndCommandBuffer](buffer: CommandBuffer) -> Status {
        observer.before_end(buffer);
        next()
    }
    fn [vkCmdExecuteCommands](buffer: CommandBuffer, count: u32, buffers: *const CommandBuffer) -> () {
        let recorded = array(buffers, count).iter().filter_map(|buffer| observer.objects.recorded(*buffer)).collect();
        let is_pass = observer.encode(buffer, |encoder| encoder.before_execute(recorded));
        next();
        observer.encode(buffer, if is_pass == Some(true) { Encoder::end_pass } else { Encoder::enter_subpass });
    }

    // Render passes
    fn [vkCmdBeginRenderPass](buffer: CommandBuffer, info: &vk::RenderPassBeginInfo<'_>, contents: vk::SubpassContents) -> () {
        render_pass(observer, buffer, info, contents, next)
    }
    fn [vkCmdBeginRenderPass2, vkCmdBeginRenderPass2KHR](buffer: CommandBuffer, info: &vk::RenderPassBeginInfo<'_>, subpass: &vk::SubpassBeginInfo<'_>) -> () {
        render_pass(observer, buffer, info, subpass.contents, next)
    }
    fn [vkCmdBeginRendering, vkCmdBeginRenderingKHR](buffer: CommandBuffer, info: &vk::RenderingInfo<'_>) -> () {
        type Flags = vk::RenderingFlags;
        let secondary = info.flags.contains(Flags::CONTENTS_SECONDARY_COMMAND_BUFFERS);
        let contents = Contents { inline: !secondary || info.flags.contains(Flags::CONTENTS_INLINE_EXT), secondary };
        let (resumes, suspends) = (info.flags.contains(Flags::RESUMING), info.flags.contains(Flags::SUSPENDING));
        let rendering = Rendering { resumes, suspends, ..Rendering::new([info.view_mask].into(), contents) };
        render(observer, buffer, subject(None, info.render_area), rendering, next)
    }
    fn [vkCmdNextSubpass](buffer: CommandBuffer, contents: vk::SubpassContents) -> () {
        leaving_subpass(observer, buffer, next, |encoder| encoder.after_next_subpass(contents.into()))
    }
    fn [vkCmdNextSubpass2, vkCmdNextSubpass2KHR](buffer: CommandBuffer, begin: &vk::SubpassBeginInfo<'_>, end: Opaque) -> () {
        leaving_subpass(observer, buffer, next, |encoder| encoder.after_next_subpass(begin.contents.into()))
    }
    fn [vkCmdBeginCustomResolveEXT](buffer: CommandBuffer, info: Opaque) -> () {
        leaving_subpass(observer, buffer, next, Encoder::enter_subpass)
    }
    fn [vkCmdEndRenderPass, vkCmdEndRendering, vkCmdEndRenderingKHR](buffer: CommandBuffer) -> () {
        leaving_subpass(observer, buffer, next, Encoder::after_rendering)
    }
    fn [vkCmdEndRenderPass2, vkCmdEndRenderPass2KHR, vkCmdEndRendering2EXT, vkCmdEndRendering2KHR](buffer: CommandBuffer, info: Opaque) -> () {
        leaving_subpass(observer, buffer, next, Encoder::after_rendering)
    }
    fn [vkCmdDrawMeshTasksEXT](buffer: CommandBuffer, x: u32, y: u32, z: u32) -> () { draw_meshes(observer, buffer, next) }
    fn [vkCmdDrawMeshTasksNV](buffer: CommandBuffer, count: u32, first: u32) -> () { draw_meshes(observer, buffer, next) }
    fn [vkCmdDrawMeshTasksIndirectEXT, vkCmdDrawMeshTasksIndirectNV](buffer: CommandBuffer, from: Opaque, offset: u64, count: u32, stride: u32) -> () {
        draw_meshes(observer, buffer, next)
    }
    fn [vkCmdDrawMeshTasksIndirectCountEXT, vkCmdDrawMeshTasksIndirectCountNV](
        buffer: CommandBuffer, from: Opaque, offset: u64, counts: Opaque, count_offset: u64, most: u32, stride: u32) -> () {
        draw_meshes(observer, buffer, next)
    }
    fn [vkCmdExecuteGeneratedCommandsEXT, vkCmdExecuteGeneratedCommandsNV](buffer: CommandBuffer, is_preprocessed: u32, info: Opaque) -> () {
        observer.encode(buffer, Encoder::generated_commands);
        draw_meshes(observer, buffer, next)
    }

    // Dispatches
    fn [vkCmdBindPipeline](buffer: CommandBuffer, point: vk::PipelineBindPoint, pipeline: vk::Pipeline) -> () {
        let work = match point {
            vk::PipelineBindPoint::COMPUTE => Work::Dispatch,
            vk::PipelineBindPoint::RAY_TRACING_KHR => Work::Rays,
            _ => return next(),
        };
        observer.encode(buffer, |encoder| encoder.bind(work, Some(observer.objects.pipeline_name(pipeline))));
        next()
    }
    fn [vkCmdBindShadersEXT](buffer: CommandBuffer, count: u32, stages: *const vk::ShaderStageFlags, shaders: Opaque) -> () {
        if array(stages, count).contains(&vk::ShaderStageFlags::COMPUTE) {
            observer.encode(buffer, |encoder| encoder.bind(Work::Dispatch, None));
        }
        next()
    }
    fn [vkCmdDispatch](buffer: CommandBuffer, x: u32, y: u32, z: u32) -> () { dispatch(observer, buffer, Work::Dispatch, next) }
    fn [vkCmdDispatchBase, vkCmdDispatchBaseKHR](buffer: CommandBuffer, base_x: u32, base_y: u32, base_z: u32, x: u32, y: u32, z: u32) -> () {
        dispatch(observer, buffer, Work::Dispatch, next)
    }
    fn [vkCmdDispatchIndirect](buffer: CommandBuffer, from: Opaque, offset: u64) -> () { dispatch(observer, buffer, Work::Dispatch, next) }
    fn [vkCmdTraceRaysKHR](buffer: CommandBuffer, generation: Opaque, miss: Opaque, hit: Opaque, callable: Opaque, x: u32, y: u32, z: u32) -> () {
        dispatch(observer, buffer, Work::Rays, next)
    }
    fn [vkCmdTraceRaysIndirectKHR](buffer: CommandBuffer, generation: Opaque, miss: Opaque, hit: Opaque, callable: Opaque, from: u64) -> () {
        dispatch(observer, buffer, Work::Rays, next)
    }
    fn [vkCmdTraceRaysIndirect2KHR](buffer: CommandBuffer, from: u64) -> () { dispatch(observer, buffer, Work::Rays, next) }

    // The program's own queries
    fn [vkCmdBeginQuery](buffer: CommandBuffer, pool: vk::QueryPool, query: u32, flags: u32) -> () {
        program_query(observer, buffer, pool, true);
        next()
    }
    fn [vkCmdBeginQueryIndexedEXT](buffer: CommandBuffer, pool: vk::QueryPool, query: u32, flags: u32, index: u32) -> () {
        program_query(observer, buffer, pool, true);
        next()
    }
    fn [vkCmdEndQuery](buffer: CommandBuffer, pool: vk::QueryPool, query: u32) -> () {
        next();
        program_query(observer, buffer, pool, false)
    }
    fn [vkCmdEndQueryIndexedEXT](buffer: CommandBuffer, pool: vk::QueryPool, query: u32, index: u32) -> () {
        next();
        program_query(observer, buffer, pool, false)
    }

    // Labels. Those of VK_EXT_debug_marker have the same layout.
    fn [vkCmdBeginDebugUtilsLabelEXT, vkCmdDebugMarkerBeginEXT](buffer: CommandBuffer, info: &vk::DebugUtilsLabelEXT<'_>) -> () {
        observer.encode(buffer, |encoder| encoder.mark(Mark::PushLabel(label(info.p_label_name))));
        next()
    }
    fn [vkCmdEndDebugUtilsLabelEXT, vkCmdDebugMarkerEndEXT](buffer: CommandBuffer) -> () {
        observer.encode(buffer, |encoder| encoder.mark(Mark::PopLabel));
        next()
    }
    fn [vkQueueBeginDebugUtilsLabelEXT](queue: Queue, info: &vk::DebugUtilsLabelEXT<'_>) -> () {
        observer.queue_labels(queue, |labels| labels.of_queue.push(label(info.p_label_name)));
        next()
    }
    fn [vkQueueEndDebugUtilsLabelEXT](queue: Queue) -> () {
        observer.queue_labels(queue, |labels| labels.of_queue.pop());
        next()
    }

    // Submits and waits
    fn [vkQueueSubmit](queue: Queue, count: u32, batches: *const vk::SubmitInfo<'_>, fence: vk::Fence) -> Status {
        observer.submit(queue, array(batches, count), fence, |batches, fence| below(queue, count, batches.as_ptr(), fence))
    }
    fn [vkQueueSubmit2, vkQueueSubmit2KHR](queue: Queue, count: u32, batches: *const vk::SubmitInfo2<'_>, fence: vk::Fence) -> Status {
        observer.submit(queue, array(batches, count), fence, |batches, fence| below(queue, count, batches.as_ptr(), fence))
    }
    fn [vkWaitForFences](device: Device, count: u32, fences: Opaque, all: u32, timeout: u64) -> Status { observer.wait(Awaited::Gpu, next) }
    fn [vkGetFenceStatus](device: Device, fence: Opaque) -> Status { observer.wait(Awaited::Gpu, next) }
    fn [vkWaitSemaphores, vkWaitSemaphoresKHR](device: Device, info: Opaque, timeout: u64) -> Status { observer.wait(Awaited::Gpu, next) }
    fn [vkGetQueryPoolResults](device: Device, pool: Opaque, first: u32, count: u32, bytes: usize, to: Opaque, stride: u64, flags: u32) -> Status {
        observer.wait(Awaited::Gpu, next)
    }
    fn [vkQueueWaitIdle](queue: Queue) -> Status { observer.wait(Awaited::Gpu, next) }
    fn [vkDeviceWaitIdle](device: Device) -> Status { observer.wait(Awaited::Gpu, next) }
    fn [vkResetFences](device: Device, count: u32, fences: *const vk::Fence) -> Status { releasing(observer, array(fences, count), next) }
    fn [vkDestroyFence](device: Device, fence: vk::Fence, allocator: Opaque) -> () { releasing(observer, &[fence], next) }
    fn [vkGetFenceFdKHR](device: Device, info: &vk::FenceGetFdInfoKHR<'_>, descriptor: Opaque) -> Status { releasing(observer, &[info.fence], next) }
    fn [vkImportFenceFdKHR](device: Device, info: &vk::ImportFenceFdInfoKHR<'_>) -> Status { releasing(observer, &[info.fence], next) }

    // Swapchains
    fn [vkCreateSwapchainKHR](device: Device, info: &vk::SwapchainCreateInfoKHR<'_>, allocator: Opaque, swapchain: *mut vk::SwapchainKHR) -> Status {
        observer.create_swapchain(info, |info| below(device, info, allocator, swapchain).result().map(|()| *swapchain))
    }
    fn [vkDestroySwapchainKHR](device: Device, swapchain: vk::SwapchainKHR, allocator: Opaque) -> () { observer.destroy_swapchain(swapchain, next) }
    fn [vkAcquireNextImageKHR](device: Device, swapchain: Opaque, timeout: u64, semaphore: Opaque, fence: Opaque, index: Opaque) -> Status {
        acquire(observer, next)
    }
    fn [vkAcquireNextImage2KHR](device: Device, info: Opaque, index: Opaque) -> Status { acquire(observer, next) }
    fn [vkWaitForPresentKHR](device: Device, swapchain: Opaque, id: u64, timeout: u64) -> Status { observer.wait(Awaited::Display, next) }
    fn [vkWaitForPresent2KHR](device: Device, swapchain: Opaque, info: Opaque) -> Status { observer.wait(Awaited::Display, next) }
    fn [vkQueuePresentKHR](queue: Queue, info: &vk::PresentInfoKHR<'_>) -> Status { observer.present(queue, info, |info| below(queue, info)) }
}
