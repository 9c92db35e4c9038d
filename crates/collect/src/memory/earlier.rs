//! What a pass takes from the recording that it refines.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_binaries::find::build_id_of;
use stallscope_host::Host;
use stallscope_recording::Recording;
use stallscope_session::on_path;
use stallscope_types::{FileOffset, Pid};

/// An instruction is hot with one in so many samples.
const HOT_SHARE: u64 = 1000;

/// The instructions that an earlier recording found hot, by their file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HotCode(FxHashMap<String, FxHashSet<FileOffset>>);

impl HotCode {
    /// Finds them in `recording`.
    pub(crate) fn of(recording: &Recording) -> Self {
        let mut samples = recording.frames.map(|_| 0u64);
        recording.cpu_passes().for_each(|pass| {
            pass.for_each_sample(|sample| samples[recording.whole_stacks()[sample.stack].frame] += 1)
        });
        let (mut hot, least) = (Self::default(), samples.values().iter().sum::<u64>() / HOT_SHARE);
        for (_, frame) in recording.frames.iter().filter(|(id, _)| samples[*id] > least) {
            let path = recording.modules[frame.module].path.clone();
            hot.0.entry(path).or_default().insert(FileOffset(frame.offset));
        }
        hot
    }

    pub(crate) fn has(&self, path: &str, offset: FileOffset) -> bool {
        self.0.get(path).is_some_and(|offsets| offsets.contains(&offset))
    }
}

/// A recording that is not of what is about to be measured.
#[derive(Debug, thiserror::Error)]
#[error("it is a recording of {recorded}, which is neither {target} nor the same build of its program")]
pub(crate) struct OtherTarget {
    recorded: String,
    target: String,
}

/// Checks that `recording` is of `target`, as a pass would describe that, or else of the programs
/// that `processes` run or that `command` starts.
pub(crate) fn check_same_target(
    recording: &Recording,
    host: &Host,
    target: &str,
    processes: &[Pid],
    command: Option<&Path>,
) -> Result<(), OtherTarget> {
    let running = processes.iter().map(|pid| Some(host.process(*pid).live_directory()?.join("exe")));
    let programs: Vec<PathBuf> = running.chain(command.map(on_path)).flatten().collect();
    // `None` if the recording has no samples in a program of that path or build.
    let is_same_build = |program: &PathBuf| {
        let (id, path) = (
            build_id_of(program),
            program.read_link().ok().filter(|_| command.is_none()).or_else(|| program.canonicalize().ok())?,
        );
        let path = path.to_string_lossy();
        let modules = || recording.modules.values().iter();
        let by_id = id.as_ref().and_then(|id| {
            modules().find(|module| module.build_id.as_ref().is_some_and(|recorded| recorded.matches(id)))
        });
        by_id.map(|_| true).or_else(|| {
            Some(
                modules()
                    .find(|module| Path::new(&module.path) == stallscope_host::without_deleted(&*path))?
                    .build_id
                    == id,
            )
        })
    };
    let is_same_target = recording
        .cpu_passes()
        .any(|pass| pass.setup.target == target && pass.setup.machine.hostname == host.hostname());
    if programs.iter().map(is_same_build).max().flatten().unwrap_or(is_same_target) {
        return Ok(());
    }
    Err(OtherTarget {
        recorded: recording.cpu_passes().next().map(|pass| pass.setup.target.clone()).unwrap_or_default(),
        target: target.to_owned(),
    })
}
