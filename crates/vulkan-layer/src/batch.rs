//! The two forms of a batch, those of `vkQueueSubmit` and `vkQueueSubmit2`.

use ash::vk;

use crate::chain::{self, Without, array};

/// Its methods are unsafe because they follow the pointers of a batch, which must be one that the program is submitting.
pub(crate) trait Batch: Copy {
    /// What it lists for each command buffer.
    type Entry: Copy;

    fn entry(buffer: vk::CommandBuffer) -> Self::Entry;
    fn buffer(entry: &Self::Entry) -> vk::CommandBuffer;
    unsafe fn entries(&self) -> &[Self::Entry];
    /// Protected work can have no queries.
    unsafe fn is_protected(&self) -> bool;
    /// Gives it other entries. It may need a chain of its own for that, which must outlive it as they do.
    unsafe fn set_entries(&mut self, entries: &[Self::Entry]) -> Option<Option<Without>>;

    /// Whether there is anything to measure in it.
    unsafe fn has_work(&self) -> bool {
        // SAFETY: the caller vouches for the batch.
        unsafe { !self.entries().is_empty() && !self.is_protected() }
    }
}

impl Batch for vk::SubmitInfo<'_> {
    type Entry = vk::CommandBuffer;

    fn entry(buffer: vk::CommandBuffer) -> Self::Entry {
        buffer
    }

    fn buffer(entry: &Self::Entry) -> vk::CommandBuffer {
        *entry
    }

    unsafe fn entries(&self) -> &[Self::Entry] {
        // SAFETY: the caller vouches for the batch.
        unsafe { array(self.p_command_buffers, self.command_buffer_count) }
    }

    unsafe fn is_protected(&self) -> bool {
        // SAFETY: the caller vouches for the batch.
        unsafe { chain::find::<vk::ProtectedSubmitInfo<'_>>(self.p_next) }
            .is_some_and(|it| it.protected_submit != 0)
    }

    unsafe fn set_entries(&mut self, entries: &[Self::Entry]) -> Option<Option<Without>> {
        // It has a mask for each buffer, and says nothing on a device that is no group.
        // SAFETY: the caller vouches for the batch.
        let chain = match unsafe { chain::find::<vk::DeviceGroupSubmitInfo<'_>>(self.p_next) } {
            // SAFETY: it was found in this chain.
            Some(masks) => Some(unsafe { Without::new(self.p_next, masks) }?),
            None => None,
        };
        self.p_next = chain.as_ref().map_or(self.p_next, |chain| chain.head);
        (self.p_command_buffers, self.command_buffer_count) = (entries.as_ptr(), entries.len() as u32);
        Some(chain)
    }
}

impl<'a> Batch for vk::SubmitInfo2<'a> {
    type Entry = vk::CommandBufferSubmitInfo<'a>;

    fn entry(buffer: vk::CommandBuffer) -> Self::Entry {
        vk::CommandBufferSubmitInfo::default().command_buffer(buffer)
    }

    fn buffer(entry: &Self::Entry) -> vk::CommandBuffer {
        entry.command_buffer
    }

    unsafe fn entries(&self) -> &[Self::Entry] {
        // SAFETY: the caller vouches for the batch.
        unsafe { array(self.p_command_buffer_infos, self.command_buffer_info_count) }
    }

    unsafe fn is_protected(&self) -> bool {
        self.flags.contains(vk::SubmitFlags::PROTECTED)
    }

    unsafe fn set_entries(&mut self, entries: &[Self::Entry]) -> Option<Option<Without>> {
        (self.p_command_buffer_infos, self.command_buffer_info_count) =
            (entries.as_ptr(), entries.len() as u32);
        Some(None)
    }
}
