//! The user's own code in a stack, as opposed to that of libraries and of the kernel.

use stallscope_recording::{FrameId, StackId};

use crate::authors::{Author, is_wrapper};
use crate::lines::{SourceLine, source_lines};
use crate::{FunctionId, Profile};

/// A stack is shown from so many of its innermost functions.
const DEEPEST_SHOWN: usize = 512;

/// A place in the user's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site<'a> {
    /// The function, which may have been inlined.
    pub function: FunctionId,
    /// The line, if it is known.
    pub line: Option<SourceLine<'a>>,
    /// The path of the binary.
    pub module: &'a str,
}

fn sites<'p, 'a>(
    profile: &'p Profile<'a>,
    frame: FrameId,
) -> impl DoubleEndedIterator<Item = (Author, Site<'a>)> + 'p {
    let recording = profile.recording;
    let module = recording.modules[recording.frames[frame].module].path.as_str();
    let levels = profile.functions.levels(frame).iter().zip(&profile.authors().levels[frame]);
    levels.enumerate().map(move |(depth, (level, author))| {
        (
            *author,
            Site {
                function: level.function,
                line: source_lines(profile, frame).nth(depth).flatten(),
                module,
            },
        )
    })
}

/// The user's function that is missing from `stack` because it ended in a jump into a library, as many do to unlock a
/// mutex. Other stacks show which function the call before that leads to.
fn tail_caller<'a>(profile: &Profile<'a>, stack: StackId) -> Option<Site<'a>> {
    let (authors, (_, entry)) = (profile.authors(), profile.authors().best[stack]);
    let frame = profile.recording.stacks[entry].frame;
    let callee = (*authors.callees.get(&frame)?).filter(|_| entry != stack)?;
    // Code without a name may be that function's callee as well as the library's.
    let mut inner =
        profile.recording.frames_of(stack).take(DEEPEST_SHOWN).take_while(|inner| *inner != frame);
    inner.all(|inner| !authors.levels[inner].contains(&Author::Unnamed)).then_some(())?;
    sites(profile, callee).next_back().map(|(_, site)| site)
}

/// The nearest named place in the user's own code. Without one, it is the nearest in the best other code.
pub(crate) fn own_site<'a>(profile: &Profile<'a>, stack: StackId) -> (Author, Site<'a>) {
    let (author, entry) = profile.authors().best[stack];
    let frame = profile.recording.stacks[entry].frame;
    let nearest = || sites(profile, frame).find(|(own, _)| *own == author).map(|(_, site)| site);
    let site = tail_caller(profile, stack).or_else(nearest);
    (author, site.unwrap_or(Site { function: profile.functions.holding(frame), line: None, module: "" }))
}

/// The [`own_site`] of an allocation, above any [wrappers](is_wrapper) of the allocator.
pub(crate) fn allocation_site<'a>(profile: &Profile<'a>, stack: StackId) -> Site<'a> {
    let (author, own) = own_site(profile, stack);
    let is_caller = |site: &Site<'_>| !is_wrapper(&profile.functions[site.function]);
    let entry = profile.authors().above_wrappers(profile.recording, &profile.functions, stack);
    let above = sites(profile, profile.recording.stacks[entry].frame).filter(|(its, _)| *its == author);
    std::iter::once(own).chain(above.map(|(_, site)| site)).find(is_caller).unwrap_or(own)
}

/// Whether the machine code at the innermost frame of `stack` is the user's, and has a name.
pub(crate) fn is_users(profile: &Profile<'_>, stack: StackId) -> bool {
    profile.authors().levels[profile.recording.stacks[stack].frame].last() == Some(&Author::User)
}

/// The innermost place in `function` that `stack` has.
pub(crate) fn site_in<'a>(profile: &Profile<'a>, stack: StackId, function: FunctionId) -> Option<Site<'a>> {
    let all = profile.recording.frames_of(stack).flat_map(|frame| sites(profile, frame));
    all.map(|(_, site)| site).find(|site| site.function == function)
}

/// The part of `stack` from its [`own_site`] outwards.
pub(crate) fn own_entry(profile: &Profile<'_>, stack: StackId) -> StackId {
    profile.authors().best[stack].1
}

/// The innermost place outside the standard library, named or not, or else simply the innermost; and its frame.
pub(crate) fn nearest_site<'a>(profile: &Profile<'a>, stack: StackId) -> (Site<'a>, FrameId) {
    let all = || {
        let frames = profile.recording.frames_of(stack);
        frames.flat_map(|frame| sites(profile, frame).map(move |(author, site)| (author, site, frame)))
    };
    let is_outside = |author| matches!(author, Author::User | Author::Dependency | Author::Unnamed);
    let found = all().find(|(author, ..)| is_outside(*author)).or_else(|| all().next());
    found.map_or_else(|| (own_site(profile, stack).1, FrameId::default()), |(_, site, frame)| (site, frame))
}

/// The innermost functions of `stack`, each with its author. The plumbing of runtimes is among them.
pub(crate) fn authored<'p>(
    profile: &'p Profile<'_>,
    stack: StackId,
) -> impl Iterator<Item = (Author, FunctionId)> + 'p {
    with_authors(profile, profile.recording.all_frames_of(stack))
}

fn with_authors<'p>(
    profile: &'p Profile<'_>,
    frames: impl Iterator<Item = FrameId> + 'p,
) -> impl Iterator<Item = (Author, FunctionId)> + 'p {
    let levels = frames.flat_map(|frame| {
        profile.authors().levels[frame]
            .iter()
            .copied()
            .zip(profile.functions.levels(frame).iter().map(|it| it.function))
    });
    levels.take(DEEPEST_SHOWN)
}

/// The functions of `stack` that are the user's, innermost first. Of each run of a library's functions between them, only
/// the one that was called is kept.
pub fn folded_stack(profile: &Profile<'_>, stack: StackId) -> Vec<FunctionId> {
    let own = profile.authors().best[stack].0;
    let (mut folded, mut called) = (Vec::new(), None);
    let mut missing = tail_caller(profile, stack).map(|site| site.function);
    for (author, function) in with_authors(profile, profile.recording.frames_of(stack)) {
        if author == own {
            folded.extend(called.take().into_iter().chain(missing.take()).chain([function]));
        } else if author <= Author::Standard {
            called = Some(function);
        }
    }
    if folded.is_empty() { vec![own_site(profile, stack).1.function] } else { folded }
}
