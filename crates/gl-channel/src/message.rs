//! What the two sides tell each other, and its form as words.

type Words<'a> = &'a mut dyn Iterator<Item = u64>;

/// The call that ends a frame.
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
    /// The CPU time of the threads on which the context was current.
    pub cpu: u64,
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
    /// How many of its group can count at once.
    pub limit: u64,
}

/// From the layer to the recorder.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// What follows in the ring belongs to a new context.
    Context {
        /// Its process.
        pid: u64,
        /// The window system and the version of GL.
        api: String,
        /// The driver's name for the device.
        renderer: String,
        /// Its counters, by their numbers.
        counters: Vec<String>,
    },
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

impl Message {
    pub(crate) fn encode(&self) -> Vec<u64> {
        let mut words = Vec::with_capacity(10);
        match self {
            Self::Context { pid, api, renderer, counters } => {
                words.extend([1, *pid]);
                put_text(&mut words, api);
                put_text(&mut words, renderer);
                put_texts(&mut words, counters);
            }
            &Self::Frame(Frame { number, tid, start, swap, end, cpu, asked, yielded, dropped }) => {
                words.extend([2, number, tid, start, swap, end, cpu, asked, yielded, dropped]);
            }
            Self::Reading { frame, counter, value } => words.extend([3, *frame, *counter, value.to_bits()]),
            Self::Offer(Offer { group, name, limit }) => {
                words.extend([4, *limit]);
                put_text(&mut words, group);
                put_text(&mut words, name);
            }
            Self::Problem(text) => {
                words.push(5);
                put_text(&mut words, text);
            }
        }
        words
    }

    pub(crate) fn decode(words: Words<'_>) -> Option<Self> {
        Some(match words.next()? {
            1 => Self::Context {
                pid: words.next()?,
                api: text(words)?,
                renderer: text(words)?,
                counters: texts(words)?,
            },
            2 => {
                let [number, tid, start, swap, end, cpu, asked, yielded, dropped] =
                    words.take(9).collect::<Vec<_>>().try_into().ok()?;
                Self::Frame(Frame { number, tid, start, swap, end, cpu, asked, yielded, dropped })
            }
            3 => Self::Reading {
                frame: words.next()?,
                counter: words.next()?,
                value: f64::from_bits(words.next()?),
            },
            4 => Self::Offer(Offer { limit: words.next()?, group: text(words)?, name: text(words)? }),
            5 => Self::Problem(text(words)?),
            _ => return None,
        })
    }
}
