//! Hooks for what the program records.

use std::sync::Arc;

use ash::vk::{self, CommandBuffer, Result as Status};
use stallscope_gpu_channel::Work;

use super::{Opaque, label, then};
use crate::chain::array;
use crate::encoder::{Contents, Encoder, Rendering};
use crate::observer::Observer;
use crate::recorded::{Mark, Subject};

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

fn dispatch_groups(observer: &Observer, buffer: CommandBuffer, groups: [u32; 3], command: impl FnOnce()) {
    if !groups.contains(&0) {
        observer.encode(buffer, Encoder::expect_invocations);
    }
    dispatch(observer, buffer, Work::Dispatch, command);
}

fn draw_meshes(observer: &Observer, buffer: CommandBuffer, command: impl FnOnce()) {
    observer.encode(buffer, Encoder::before_meshes);
    command();
}

fn program_query(observer: &Observer, buffer: CommandBuffer, pool: vk::QueryPool, is_open: bool) {
    if let Some(kind) = observer.objects.query_pools.get(pool) {
        observer.encode(buffer, |encoder| encoder.program_query(kind, is_open));
    }
}

hooks! { 1; observer, next, below;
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
    fn [vkCmdDrawMeshTasksIndirect2EXT, vkCmdDrawMeshTasksIndirectCount2EXT](buffer: CommandBuffer, info: Opaque) -> () {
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
    fn [vkCmdDispatch](buffer: CommandBuffer, x: u32, y: u32, z: u32) -> () { dispatch_groups(observer, buffer, [x, y, z], next) }
    fn [vkCmdDispatchBase, vkCmdDispatchBaseKHR](buffer: CommandBuffer, base_x: u32, base_y: u32, base_z: u32, x: u32, y: u32, z: u32) -> () {
        dispatch_groups(observer, buffer, [x, y, z], next)
    }
    fn [vkCmdDispatchIndirect](buffer: CommandBuffer, from: Opaque, offset: u64) -> () { dispatch(observer, buffer, Work::Dispatch, next) }
    fn [vkCmdDispatchIndirect2KHR](buffer: CommandBuffer, info: Opaque) -> () { dispatch(observer, buffer, Work::Dispatch, next) }
    fn [vkCmdTraceRaysNV](buffer: CommandBuffer, generation: Opaque, generation_offset: u64, miss: Opaque, miss_offset: u64, miss_stride: u64,
        hit: Opaque, hit_offset: u64, hit_stride: u64, callable: Opaque, callable_offset: u64, callable_stride: u64, x: u32, y: u32, z: u32) -> () {
        dispatch(observer, buffer, Work::Rays, next)
    }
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
}
