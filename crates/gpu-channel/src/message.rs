//! What the two sides tell each other, and its form as words.

use crate::submit::{Absence, Compilation, PassName, Submit, TimedPass, Work};

type Words<'a> = &'a mut dyn Iterator<Item = u64>;

/// The call that ends a frame of GL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Boundary {
    /// A swap of buffers.
    #[default]
    Swap,
    /// `glFinish`.
    Finish,
    /// `glFlush`.
    Flush,
}

/// What the layer is to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// What ends a frame.
    pub boundary: Boundary,
    /// Whether to draw the HUD.
    pub hud: bool,
    /// More counters, each as `NAME` or `GROUP/NAME`. A last `*` matches anything.
    pub counters: Vec<String>,
}

/// The CPU's side of a frame. Times are nanoseconds on the monotonic clock, and each mask has a bit for each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Its number within its context.
    pub number: u64,
    /// The thread that ended it.
    pub tid: u64,
    /// When the frame before had been swapped.
    pub start: u64,
    /// When its own swap was called.
    pub swap: u64,
    /// When that returned.
    pub end: u64,
    /// The CPU time of the threads on which the context was current, or which acquired, submitted or presented.
    pub cpu: u64,
    /// The time in Vulkan's calls that wait for the display, apart from the present.
    pub in_acquire: u64,
    /// The time for which the presenting thread waited for fences, semaphores and idle queues.
    pub in_wait: u64,
    /// How many submits will follow for it, or have come.
    pub submits: u64,
    /// The counters whose readings will follow.
    pub asked: u64,
    /// Those that were skipped in favour of the program's own queries.
    pub yielded: u64,
    /// Those that had too many frames pending in the GPU.
    pub dropped: u64,
}

/// A counter that a driver has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Its group; empty for a portable counter.
    pub group: String,
    /// Its name.
    pub name: String,
    /// How many of its group can count at once, if the driver says.
    pub limit: Option<u64>,
}

/// How a program talks to the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Api {
    /// OpenGL or OpenGL ES.
    #[default]
    Gl,
    /// Vulkan.
    Vulkan,
}

/// A GL context or a Vulkan device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// Its process.
    pub pid: u64,
    /// Which of the two it is.
    pub api: Api,
    /// The API by its name and version, and for GL the window system.
    pub version: String,
    /// The driver's name for the device.
    pub renderer: String,
    /// Its counters, by their numbers.
    pub counters: Vec<String>,
    /// A bit for each that is a rate or a level, and so is averaged over time where others are added up.
    pub averaged: u64,
}

/// From the layer to the recorder.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// What follows in the ring belongs to a new context.
    Context(Context),
    /// A frame has ended.
    Frame(Frame),
    /// The GPU has finished with one counter of a frame.
    Reading {
        /// The frame's number.
        frame: u64,
        /// The counter's number.
        counter: u64,
        /// Its value.
        value: f64,
    },
    /// The next name for passes.
    PassName(PassName),
    /// The GPU has finished with a submit.
    Submit(Submit),
    /// Pipelines were created.
    Compilation(Compilation),
    /// An entry of the list of counters.
    Offer(Offer),
    /// Something that was asked for cannot be done, in a sentence or two.
    Problem(String),
}

fn put_text(words: &mut Vec<u64>, text: &str) {
    words.push(text.len() as u64);
    words.extend(
        text.as_bytes()
            .chunks(8)
            .map(|bytes| bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte))),
    );
}

fn put_texts(words: &mut Vec<u64>, texts: &[String]) {
    words.push(texts.len() as u64);
    texts.iter().for_each(|text| put_text(words, text));
}

fn text(words: Words<'_>) -> Option<String> {
    let length = usize::try_from(words.next()?).ok()?;
    let bytes: Vec<u8> = words.take(length.div_ceil(8)).flat_map(u64::to_le_bytes).collect();
    Some(String::from_utf8_lossy(bytes.get(..length)?).into_owned())
}

fn texts(words: Words<'_>) -> Option<Vec<String>> {
    (0..words.next()?).map(|_| text(words)).collect()
}

impl Settings {
    pub(crate) fn encode(&self) -> Vec<u64> {
        let mut words = vec![self.boundary as u64, self.hud.into()];
        put_texts(&mut words, &self.counters);
        words
    }

    pub(crate) fn decode(words: Words<'_>) -> Option<Self> {
        let boundary = *[Boundary::Swap, Boundary::Finish, Boundary::Flush].get(words.next()? as usize)?;
        Some(Self { boundary, hud: words.next()? != 0, counters: texts(words)? })
    }
}

fn several<const COUNT: usize>(words: Words<'_>) -> Option<[u64; COUNT]> {
    words.take(COUNT).collect::<Vec<_>>().try_into().ok()
}

fn put_submit(words: &mut Vec<u64>, submit: &Submit) {
    let Submit { frame, queue: [family, index], tid, at, start, ref values, ref passes, untimed } = *submit;
    words.reserve(10 + 2 * values.len() + 3 * passes.len());
    words.extend([frame.unwrap_or(u64::MAX), family.into(), index.into(), tid, at, start, untimed]);
    words.extend([values.len() as u64, passes.len() as u64]);
    for value in values {
        words.extend(value.map_or_else(|absence| [1, absence as u64], |value| [0, value.to_bits()]));
    }
    words.extend(passes.iter().flat_map(|pass| [pass.name, pass.offset, pass.length]));
}

fn submit(words: Words<'_>) -> Option<Submit> {
    const ABSENCES: [Absence; 4] =
        [Absence::Pending, Absence::Dropped, Absence::Uncountable, Absence::Yielded];
    let [frame, family, index, tid, at, start, untimed, values, passes] = several(words)?;
    let value = |_| match (words.next()?, words.next()?) {
        (0, bits) => Some(Ok(f64::from_bits(bits))),
        (_, absence) => Some(Err(*ABSENCES.get(absence as usize)?)),
    };
    let values = (0..values).map(value).collect::<Option<_>>()?;
    let pass = |_| Some(TimedPass { name: words.next()?, offset: words.next()?, length: words.next()? });
    let passes = (0..passes).map(pass).collect::<Option<_>>()?;
    let (frame, queue) = ((frame != u64::MAX).then_some(frame), [family as u32, index as u32]);
    Some(Submit { frame, queue, tid, at, start, values, passes, untimed })
}

impl Message {
    pub(crate) fn encode(&self) -> Vec<u64> {
        let mut words = Vec::with_capacity(13);
        match self {
            Self::Context(Context { pid, api, version, renderer, counters, averaged }) => {
                words.extend([1, *pid, *api as u64, *averaged]);
                put_text(&mut words, version);
                put_text(&mut words, renderer);
                put_texts(&mut words, counters);
            }
            Self::Frame(it) => {
                words.extend([2, it.number, it.tid, it.start, it.swap, it.end, it.cpu]);
                words.extend([it.in_acquire, it.in_wait, it.submits, it.asked, it.yielded, it.dropped]);
            }
            Self::Reading { frame, counter, value } => words.extend([3, *frame, *counter, value.to_bits()]),
            Self::Offer(Offer { group, name, limit }) => {
                words.extend([4, limit.unwrap_or(u64::MAX)]);
                put_text(&mut words, group);
                put_text(&mut words, name);
            }
            Self::Problem(text) => {
                words.push(5);
                put_text(&mut words, text);
            }
            Self::PassName(PassName { work, label, detail }) => {
                words.extend([6, *work as u64]);
                put_text(&mut words, label);
                put_text(&mut words, detail);
            }
            Self::Submit(submit) => {
                words.push(7);
                put_submit(&mut words, submit);
            }
            Self::Compilation(it) => words.extend([8, it.tid, it.start, it.end, it.pipelines]),
        }
        words
    }

    pub(crate) fn decode(words: Words<'_>) -> Option<Self> {
        Some(match words.next()? {
            1 => Self::Context(Context {
                pid: words.next()?,
                api: *[Api::Gl, Api::Vulkan].get(words.next()? as usize)?,
                averaged: words.next()?,
                version: text(words)?,
                renderer: text(words)?,
                counters: texts(words)?,
            }),
            2 => {
                let [
                    number,
                    tid,
                    start,
                    swap,
                    end,
                    cpu,
                    in_acquire,
                    in_wait,
                    submits,
                    asked,
                    yielded,
                    dropped,
                ] = several(words)?;
                let times = Frame { start, swap, end, cpu, in_acquire, in_wait, ..Frame::default() };
                Self::Frame(Frame { number, tid, submits, asked, yielded, dropped, ..times })
            }
            3 => Self::Reading {
                frame: words.next()?,
                counter: words.next()?,
                value: f64::from_bits(words.next()?),
            },
            4 => Self::Offer(Offer {
                limit: Some(words.next()?).filter(|limit| *limit != u64::MAX),
                group: text(words)?,
                name: text(words)?,
            }),
            5 => Self::Problem(text(words)?),
            6 => Self::PassName(PassName {
                work: *[Work::Render, Work::Dispatch, Work::Rays, Work::Secondary]
                    .get(words.next()? as usize)?,
                label: text(words)?,
                detail: text(words)?,
            }),
            7 => Self::Submit(submit(words)?),
            8 => {
                let [tid, start, end, pipelines] = several(words)?;
                Self::Compilation(Compilation { tid, start, end, pipelines })
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submit_arrives_as_it_was_sent_and_half_of_one_not_at_all() {
        let (values, passes) =
            (vec![Ok(1.5), Err(Absence::Uncountable)], vec![TimedPass { name: 1, offset: 2, length: 3 }]);
        let submit =
            Submit { frame: Some(0), queue: [4, 5], tid: 6, at: 7, start: 8, values, passes, untimed: 9 };
        for message in [submit.clone(), Submit { frame: None, ..submit }].map(Message::Submit) {
            let mut words = message.encode().into_iter();
            assert_eq!(Message::decode(&mut words.clone().take(16)), None);
            assert_eq!((Message::decode(&mut words), words.next()), (Some(message), None));
        }
    }
}
