use stallscope_collect::gpu::{Boundary, Libraries, Settings};

/// The build script has compiled them.
pub(crate) static LAYERS: Libraries = Libraries {
    gl: include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_gl_layer.so")),
    vulkan: include_bytes!(concat!(env!("OUT_DIR"), "/libstallscope_vulkan_layer.so")),
};

#[derive(clap::Args)]
pub(crate) struct CounterArgs {
    /// More counters for each frame, as NAME, GROUP/NAME or NAME*; `stallscope list gpu` shows them
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    counters: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum FrameEnd {
    /// glXSwapBuffers or eglSwapBuffers
    Swap,
    /// glFinish
    Finish,
    /// glFlush
    Flush,
}

impl CounterArgs {
    pub(crate) fn names(&self) -> Vec<String> {
        self.counters.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    }

    pub(crate) fn settings(&self, end: Option<FrameEnd>, hud: bool) -> Settings {
        let boundary = match end {
            None | Some(FrameEnd::Swap) => Boundary::Swap,
            Some(FrameEnd::Finish) => Boundary::Finish,
            Some(FrameEnd::Flush) => Boundary::Flush,
        };
        Settings { boundary, hud, counters: self.names() }
    }
}
