//! The options for recording frames and the use of GPUs.

use stallscope_collect::gpu::GpuPass;

use crate::args::UsageError;
use crate::args::gpu::{CounterArgs, FrameEnd, LAYERS};

#[derive(clap::Args)]
pub(super) struct GpuArgs {
    /// Also record the use of GPUs, and each OpenGL or Vulkan frame of COMMAND
    #[arg(long, conflicts_with = "input")]
    pub(super) gpu: bool,

    #[command(flatten)]
    counters: CounterArgs,

    /// With --gpu, the call that ends a frame of OpenGL [default: swap]
    #[arg(long, value_name = "CALL", value_enum)]
    frame_end: Option<FrameEnd>,
}

impl GpuArgs {
    pub(super) fn check(&self, has_command: bool) -> Result<(), UsageError> {
        match (self.frame_end.is_some() || !self.counters.names().is_empty()) && !(self.gpu && has_command) {
            true => Err(UsageError(
                "--counters and --frame-end are for the frames of a command; use them with `--gpu -- COMMAND`",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn pass(&self) -> Option<GpuPass> {
        self.gpu.then(|| GpuPass::new(LAYERS, self.counters.settings(self.frame_end, false)))
    }
}
