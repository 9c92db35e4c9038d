//! Hooks that only lavapipe needs. They are the calls that a program makes most, so other drivers do without.
//!
//! When a query begins, lavapipe applies all state for drawing, as if a draw came next. If the program has set some and has yet
//! to bind its pipeline, Mesa 22.3 crashes. So there our queries begin just before the first draw of a subpass, and none is put
//! around a dispatch while such state is pending.

use ash::vk::{self, CommandBuffer};

use super::Opaque;
use crate::encoder::Encoder;
use crate::observer::Observer;

fn draw(observer: &Observer, buffer: CommandBuffer, command: impl FnOnce()) {
    observer.encode(buffer, Encoder::before_draw);
    command();
}

fn set_state(observer: &Observer, buffer: CommandBuffer, is_for_drawing: bool, command: impl FnOnce()) {
    if is_for_drawing {
        observer.encode(buffer, Encoder::set_drawing_state);
    }
    command();
}

hooks! { 3; observer, next, below;
    fn [vkCmdDraw](buffer: CommandBuffer, vertices: u32, instances: u32, vertex: u32, instance: u32) -> () { draw(observer, buffer, next) }
    fn [vkCmdDrawIndexed](buffer: CommandBuffer, indices: u32, instances: u32, index: u32, offset: i32, instance: u32) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawIndirect, vkCmdDrawIndexedIndirect](buffer: CommandBuffer, from: Opaque, offset: u64, count: u32, stride: u32) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawIndirectCount, vkCmdDrawIndirectCountKHR, vkCmdDrawIndirectCountAMD,
        vkCmdDrawIndexedIndirectCount, vkCmdDrawIndexedIndirectCountKHR, vkCmdDrawIndexedIndirectCountAMD](
        buffer: CommandBuffer, from: Opaque, offset: u64, counts: Opaque, count_offset: u64, most: u32, stride: u32) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawIndirect2KHR, vkCmdDrawIndexedIndirect2KHR, vkCmdDrawIndirectCount2KHR, vkCmdDrawIndexedIndirectCount2KHR](
        buffer: CommandBuffer, info: Opaque) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawIndirectByteCountEXT](buffer: CommandBuffer, instances: u32, instance: u32, from: Opaque, offset: u64, start: u32, stride: u32) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawMultiEXT](buffer: CommandBuffer, count: u32, draws: Opaque, instances: u32, instance: u32, stride: u32) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdDrawMultiIndexedEXT](buffer: CommandBuffer, count: u32, draws: Opaque, instances: u32, instance: u32, stride: u32, offset: Opaque) -> () {
        draw(observer, buffer, next)
    }
    fn [vkCmdPushConstants](buffer: CommandBuffer, layout: Opaque, stages: vk::ShaderStageFlags, offset: u32, bytes: u32, values: Opaque) -> () {
        set_state(observer, buffer, stages.intersects(vk::ShaderStageFlags::ALL_GRAPHICS), next)
    }
    fn [vkCmdBindDescriptorSets](
        buffer: CommandBuffer, point: vk::PipelineBindPoint, layout: Opaque, first: u32, count: u32, sets: Opaque, offset_count: u32, offsets: Opaque) -> () {
        set_state(observer, buffer, point == vk::PipelineBindPoint::GRAPHICS, next)
    }
    fn [vkCmdPushDescriptorSetKHR](buffer: CommandBuffer, point: vk::PipelineBindPoint, layout: Opaque, set: u32, count: u32, writes: Opaque) -> () {
        set_state(observer, buffer, point == vk::PipelineBindPoint::GRAPHICS, next)
    }
    fn [vkCmdPushDescriptorSetWithTemplateKHR](buffer: CommandBuffer, template: Opaque, layout: Opaque, set: u32, data: Opaque) -> () {
        set_state(observer, buffer, true, next)
    }
}
