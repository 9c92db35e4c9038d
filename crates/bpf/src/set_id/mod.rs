//! Hearing at once of each process of the target that has lost its inherited events, at the exec of a set-id program.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use stallscope_types::{Pid, Timestamp};

use crate::target::{HOOKS, TargetSet};
use crate::{BpfError, Loader, Object};

/// The attached program. Its descriptor is readable while there are processes to [take](Self::take).
pub struct SetIdWatch {
    object: Object,
    detached: RingBuf<MapData>,
}

impl SetIdWatch {
    /// Attaches it, with room for so many `roots`. `pid_namespace` is the inode of ours, unless that is the initial one.
    pub fn start(roots: u32, pid_namespace: Option<u32>) -> Result<Self, BpfError> {
        let mut object =
            Loader::new(include_bytes!("set_id.bpf.o")).target_set(Some(roots), pid_namespace).load()?;
        object.attach_tracepoints(&HOOKS)?;
        Ok(Self { detached: object.take("detached")?, object })
    }

    /// Whose processes it watches.
    pub fn target(&mut self) -> TargetSet<'_> {
        TargetSet(&mut self.object)
    }

    /// The next process that has begun a program without events, and when. It has one thread.
    pub fn take(&mut self) -> Option<(Pid, Timestamp)> {
        let [pid, time]: [u64; 2] = bytemuck::try_pod_read_unaligned(&self.detached.next()?).ok()?;
        Some((Pid(pid as u32), Timestamp(time)))
    }
}

impl AsFd for SetIdWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.detached.as_fd()
    }
}
