//! A device as the layers below us show it, and the objects of ours on it.

use std::ffi::{CStr, c_void};

use ash::vk::{self, Handle};

use crate::adapter::Adapter;
use crate::loader::SetLoaderData;

/// A device. All that takes one is used only until the program destroys it.
pub(crate) struct Driver {
    pub(crate) api: ash::Device,
    pub(crate) adapter: Adapter,
    get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    set_loader_data: SetLoaderData,
    pub(crate) is_lavapipe: bool,
}

/// A buffer in memory that both sides can reach. Dropping it frees nothing.
pub(crate) struct HostBuffer {
    pub(crate) handle: vk::Buffer,
    pub(crate) start: *mut u8,
    pub(crate) bytes: usize,
    memory: vk::DeviceMemory,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for HostBuffer {}

impl Driver {
    /// # Safety
    /// The functions belong to `handle`, which has just been created on `adapter`.
    pub(crate) unsafe fn new(
        adapter: Adapter,
        handle: vk::Device,
        get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
        set_loader_data: SetLoaderData,
    ) -> Self {
        // SAFETY: the caller vouches for it.
        let api = unsafe {
            let address =
                |name: &CStr| get_proc_addr(handle, name.as_ptr()).map_or(std::ptr::null(), |it| it as _);
            ash::Device::load_with(address, handle)
        };
        let is_lavapipe = adapter.name().starts_with("llvmpipe");
        Self { api, adapter, get_proc_addr, set_loader_data, is_lavapipe }
    }

    /// The function of this name, or null.
    pub(crate) fn address(&self, name: &CStr) -> *const c_void {
        // SAFETY: the device is alive.
        unsafe { (self.get_proc_addr)(self.api.handle(), name.as_ptr()) }
            .map_or(std::ptr::null(), |it| it as _)
    }

    pub(crate) fn command_pool(&self, family: u32) -> Option<vk::CommandPool> {
        let flags = vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER | vk::CommandPoolCreateFlags::TRANSIENT;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family).flags(flags);
        // SAFETY: the program has a queue of that family.
        unsafe { self.api.create_command_pool(&info, None) }.ok()
    }

    /// # Safety
    /// `pool` is ours, and no other thread uses it.
    pub(crate) unsafe fn command_buffer(&self, pool: vk::CommandPool) -> Option<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        // SAFETY: the caller vouches for the pool. The loader does not see this call, so it is told of the buffer.
        unsafe {
            let buffer = self.api.allocate_command_buffers(&info).ok()?.pop()?;
            (self.set_loader_data)(self.api.handle(), buffer.as_raw() as *mut c_void).result().ok()?;
            Some(buffer)
        }
    }

    /// Records `buffer` anew, for one submit.
    ///
    /// # Safety
    /// It is ours and not pending, and no other thread uses its pool.
    pub(crate) unsafe fn record(&self, buffer: vk::CommandBuffer, commands: impl FnOnce()) -> Option<()> {
        let info = vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the caller vouches for it.
        unsafe {
            self.api.begin_command_buffer(buffer, &info).ok()?;
            commands();
            self.api.end_command_buffer(buffer).ok()
        }
    }

    /// Notes when all earlier work is done. So passes that overlap share their time, and none counts twice.
    ///
    /// # Safety
    /// `buffer` is being recorded, outside a render pass, and the query will have been reset.
    pub(crate) unsafe fn timestamp(&self, buffer: vk::CommandBuffer, pool: vk::QueryPool, query: u32) {
        let (top, bottom) = (vk::PipelineStageFlags::TOP_OF_PIPE, vk::PipelineStageFlags::BOTTOM_OF_PIPE);
        // SAFETY: the caller vouches for it.
        unsafe {
            self.api.cmd_write_timestamp(buffer, bottom, pool, query);
            // lavapipe takes it once it has drawn all that is flushed with it, later commands too, and flushes at any barrier.
            // This one orders nothing, so it hides no hazard of the program's from validation.
            if self.is_lavapipe {
                self.api.cmd_pipeline_barrier(buffer, top, bottom, Default::default(), &[], &[], &[]);
            }
        }
    }

    pub(crate) fn fence(&self) -> Option<vk::Fence> {
        // SAFETY: it needs nothing but the device.
        unsafe { self.api.create_fence(&vk::FenceCreateInfo::default(), None) }.ok()
    }

    /// Before objects of ours are destroyed. The program has waited for its own work by then, so ours is all but done.
    /// Returns whether it is.
    ///
    /// # Safety
    /// The fences are ours, and have been submitted.
    pub(crate) unsafe fn finish(&self, fences: &[vk::Fence]) -> bool {
        const TIMEOUT_NS: u64 = 1_000_000_000;
        // SAFETY: the caller vouches for them.
        fences.is_empty()
            || unsafe { self.api.wait_for_fences(fences, true, TIMEOUT_NS) } != Err(vk::Result::TIMEOUT)
    }

    pub(crate) fn host_buffer(&self, bytes: usize, usage: vk::BufferUsageFlags) -> Option<HostBuffer> {
        let info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
        // SAFETY: it needs nothing but the device.
        let handle = unsafe { self.api.create_buffer(&info, None) }.ok()?;
        let mut buffer =
            HostBuffer { handle, start: std::ptr::null_mut(), bytes, memory: vk::DeviceMemory::null() };
        if self.give_memory(&mut buffer).is_none() {
            // SAFETY: nothing has used it.
            unsafe { self.destroy_buffer(&buffer) };
            return None;
        }
        Some(buffer)
    }

    fn give_memory(&self, buffer: &mut HostBuffer) -> Option<()> {
        type Flags = vk::MemoryPropertyFlags;
        // SAFETY: the buffer is new, and the memory is of a type and a size that it asks for.
        unsafe {
            let needs = self.api.get_buffer_memory_requirements(buffer.handle);
            let with = |flags: Flags| {
                let mut types = (0..).zip(self.adapter.memory.memory_types_as_slice());
                types.find(|(index, it)| {
                    needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(flags)
                })
            };
            let shared = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
            let (index, _) = with(shared | Flags::HOST_CACHED).or_else(|| with(shared))?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            buffer.memory = self.api.allocate_memory(&info, None).ok()?;
            self.api.bind_buffer_memory(buffer.handle, buffer.memory, 0).ok()?;
            buffer.start =
                self.api.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, Default::default()).ok()?.cast();
        }
        Some(())
    }

    /// # Safety
    /// Neither side uses it any more.
    pub(crate) unsafe fn destroy_buffer(&self, buffer: &HostBuffer) {
        // SAFETY: the caller vouches for it.
        unsafe {
            self.api.destroy_buffer(buffer.handle, None);
            self.api.free_memory(buffer.memory, None);
        }
    }
}
