//! What we need to know about the program's objects.

use std::hash::Hash;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, RwLock};

use ash::vk;
use rustc_hash::FxHashMap;

use crate::encoder::Encoder;
use crate::recorded::Recorded;

/// A map that any thread may use.
pub(crate) struct Table<Key, Value>(RwLock<FxHashMap<Key, Value>>);

impl<Key, Value> Default for Table<Key, Value> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<Key: Eq + Hash, Value> Table<Key, Value> {
    pub(crate) fn with<T>(&self, key: Key, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        read(self.0.read().ok()?.get(&key)?)
    }

    pub(crate) fn get(&self, key: Key) -> Option<Value>
    where
        Value: Clone,
    {
        self.with(key, |value| Some(value.clone()))
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut FxHashMap<Key, Value>)) {
        if let Ok(mut all) = self.0.write() {
            change(&mut all);
        }
    }

    pub(crate) fn insert(&self, key: Key, value: Value) {
        self.change(|all| _ = all.insert(key, value));
    }

    pub(crate) fn remove(&self, key: Key) {
        self.change(|all| _ = all.remove(&key));
    }
}

pub(crate) struct Queue {
    /// Its family, and its index there.
    pub(crate) id: [u32; 2],
    /// Held for a whole submit. Threads may share an internally synchronized queue, and we must know the order of their work.
    pub(crate) submitting: Mutex<()>,
}

#[derive(Clone)]
pub(crate) struct RenderPass {
    /// For each subpass; 0 without multiview.
    pub(crate) view_masks: Arc<[u32]>,
    pub(crate) name: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub(crate) struct CommandPool {
    pub(crate) family: u32,
    pub(crate) is_protected: bool,
}

#[derive(Default)]
pub(crate) enum BufferState {
    #[default]
    Initial,
    Recording(Box<Encoder>),
    Executable(Arc<Recorded>),
}

/// A command buffer for a family of queues that we can time.
pub(crate) struct CommandBuffer {
    pub(crate) pool: vk::CommandPool,
    pub(crate) is_secondary: bool,
    pub(crate) state: Mutex<BufferState>,
}

#[derive(Default)]
pub(crate) struct Objects {
    pub(crate) queues: Table<vk::Queue, Arc<Queue>>,
    pub(crate) render_passes: Table<vk::RenderPass, RenderPass>,
    pub(crate) query_pools: Table<vk::QueryPool, vk::QueryType>,
    pub(crate) command_pools: Table<vk::CommandPool, CommandPool>,
    pub(crate) command_buffers: Table<vk::CommandBuffer, Arc<CommandBuffer>>,
    pub(crate) pipeline_names: Table<vk::Pipeline, Arc<str>>,
    unnamed_pipelines: AtomicU32,
}

impl Objects {
    /// The program's name for it, or else a number in the order of first use.
    pub(crate) fn pipeline_name(&self, pipeline: vk::Pipeline) -> Arc<str> {
        self.pipeline_names.get(pipeline).unwrap_or_else(|| {
            let name: Arc<str> =
                format!("pipeline {}", self.unnamed_pipelines.fetch_add(1, Relaxed) + 1).into();
            self.pipeline_names.insert(pipeline, Arc::clone(&name));
            name
        })
    }

    pub(crate) fn recorded(&self, buffer: vk::CommandBuffer) -> Option<Arc<Recorded>> {
        self.command_buffers.with(buffer, |buffer| match &*buffer.state.lock().ok()? {
            BufferState::Executable(recorded) => Some(Arc::clone(recorded)),
            _ => None,
        })
    }

    pub(crate) fn add_queue(&self, handle: vk::Queue, id: [u32; 2]) {
        self.queues.change(|all| {
            _ = all.entry(handle).or_insert_with(|| Arc::new(Queue { id, submitting: Mutex::default() }))
        });
    }

    pub(crate) fn add_render_pass(&self, handle: vk::RenderPass, view_masks: Arc<[u32]>) {
        self.render_passes.insert(handle, RenderPass { view_masks, name: None });
    }

    pub(crate) fn set_name(&self, kind: vk::ObjectType, handle: u64, name: Arc<str>) {
        use vk::Handle;
        match kind {
            _ if name.is_empty() => {}
            vk::ObjectType::PIPELINE => self.pipeline_names.insert(vk::Pipeline::from_raw(handle), name),
            vk::ObjectType::RENDER_PASS => self.render_passes.change(|all| {
                all.entry(vk::RenderPass::from_raw(handle)).and_modify(|pass| pass.name = Some(name));
            }),
            _ => {}
        }
    }
}
