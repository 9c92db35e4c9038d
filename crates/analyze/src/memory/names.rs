//! What the data of an access is called.

use stallscope_recording::{FrameId, Recording, StackId, without_indices};

/// The type and member that the code of `stack` reaches through a pointer. A library's frames know only the lock or the
/// atomic, and the user's `own_frame` what holds that.
pub(super) fn pointee(recording: &Recording, stack: StackId, own_frame: FrameId) -> Option<&String> {
    let inner = recording.frames_of(stack).take_while(|frame| *frame != own_frame);
    inner.chain([own_frame]).filter_map(|frame| recording.pointees.get(&frame)).last()
}

/// What a variable is in every object like it, as `conn.rx` for `conns[17].rx`.
pub(super) fn field(recording: &Recording, variable: &str) -> String {
    let general = without_indices(variable);
    recording.fields.get(&general).cloned().unwrap_or(general)
}
