//! What the driver of a context can do.
//!
//! Only its version and its extensions decide. A driver hands out the address of any function that it is
//! asked for, and may crash when one that it does not advertise is called.

use stallscope_gpu_channel::{Portable, SPAN};

use crate::gl;

pub(crate) const MONITOR_EXTENSION: &str = "GL_AMD_performance_monitor";
const QUERY_COUNTER_BITS: u32 = 0x8864;

#[derive(Clone, Copy)]
pub(crate) struct Driver {
    pub(crate) is_es: bool,
    pub(crate) has_timestamps: bool,
    /// llvmpipe takes a timestamp once it has drawn all that is flushed with it, later commands too.
    pub(crate) has_late_timestamps: bool,
    pub(crate) has_query_buffers: bool,
    pub(crate) has_monitors: bool,
    /// How many extensions it lists by index, if it can.
    pub(crate) extension_count: Option<u32>,
    /// How many later frames must have ended before a result is asked for.
    pub(crate) poll_delay_frames: usize,
    version: (u32, u32),
    has_statistics: bool,
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.next().zip(numbers.next())
}

/// Panfrost and Asahi wait for the GPU when they are merely asked whether a result is there. A swap chain has
/// at most three frames in flight, so an older one is done.
fn poll_delay_frames(renderer: &str) -> usize {
    if renderer.contains("Panfrost") || renderer.starts_with("Apple ") { 3 } else { 0 }
}

impl Driver {
    /// Asks the current context, in ways that raise no error in any version or profile.
    pub(crate) fn of_current() -> Self {
        let text = gl::string(gl::VERSION, None);
        let (is_es, version) = (text.starts_with("OpenGL ES"), parse_version(&text).unwrap_or_default());
        let extension_count = (version >= (3, 0)).then(|| gl::integer(gl::NUM_EXTENSIONS));
        let extensions: Vec<String> = match extension_count {
            Some(count) => (0..count).map(|index| gl::string(gl::EXTENSIONS, Some(index))).collect(),
            None => gl::string(gl::EXTENSIONS, None).split(' ').map(str::to_owned).collect(),
        };
        let has = |name: &str| extensions.iter().any(|known| known == name);
        let desktop_has =
            |since: (u32, u32), name: &str| !is_es && version >= (1, 5) && (version >= since || has(name));
        let mut timestamp_bits = 0;
        if desktop_has((3, 3), "GL_ARB_timer_query") {
            gl::glGetQueryiv(SPAN.target, QUERY_COUNTER_BITS, &mut timestamp_bits);
        } else if is_es && has("GL_EXT_disjoint_timer_query") {
            gl::glGetQueryivEXT(SPAN.target, QUERY_COUNTER_BITS, &mut timestamp_bits);
        }
        let renderer = gl::string(gl::RENDERER, None);
        Self {
            is_es,
            has_timestamps: timestamp_bits > 0,
            has_late_timestamps: renderer.starts_with("llvmpipe"),
            has_query_buffers: desktop_has((4, 4), "GL_ARB_query_buffer_object")
                || has("GL_AMD_query_buffer_object"),
            has_monitors: has(MONITOR_EXTENSION),
            extension_count,
            poll_delay_frames: poll_delay_frames(&renderer),
            version,
            has_statistics: desktop_has((4, 6), "GL_ARB_pipeline_statistics_query"),
        }
    }

    pub(crate) fn counts(&self, counter: &Portable) -> bool {
        match counter.target {
            target if target == SPAN.target => self.has_timestamps,
            target => {
                !self.is_es
                    && self.version >= counter.since
                    && (self.has_statistics || target == gl::SAMPLES_PASSED)
                    && self.has_counter_bits(target)
            }
        }
    }

    /// A driver may accept a target, and count nothing on it.
    fn has_counter_bits(&self, target: u32) -> bool {
        let mut bits = 0;
        self.ask_target(target, QUERY_COUNTER_BITS, &mut bits);
        bits > 0
    }

    pub(crate) fn ask_target(&self, target: u32, what: u32, value: &mut u32) {
        (if self.is_es && self.version < (3, 0) { gl::glGetQueryivEXT } else { gl::glGetQueryiv })(
            target, what, value,
        );
    }

    /// Runs `read` with no query buffer bound, or our pointers would be taken for offsets into it.
    pub(crate) fn reading<T>(&self, read: impl FnOnce() -> T) -> T {
        let bound = self
            .has_query_buffers
            .then(|| gl::integer(gl::QUERY_BUFFER_BINDING))
            .filter(|buffer| *buffer != 0);
        bound.inspect(|_| gl::glBindBuffer(gl::QUERY_BUFFER, 0));
        let result = read();
        bound.inspect(|buffer| gl::glBindBuffer(gl::QUERY_BUFFER, *buffer));
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_in_each_form() {
        let versions =
            ["4.6.0 NVIDIA 580.65", "OpenGL ES 3.2 Mesa 22.3.6", "OpenGL ES-CM 1.1", ""].map(parse_version);
        assert_eq!(versions, [Some((4, 6)), Some((3, 2)), Some((1, 1)), None]);
    }

    #[test]
    fn only_drivers_that_would_wait_are_asked_late() {
        assert_eq!(
            ["Mali-G52 r1 (Panfrost)", "Apple M1 (G13G B1)", "Mali-G78", "softpipe"].map(poll_delay_frames),
            [3, 3, 0, 0]
        );
    }
}
