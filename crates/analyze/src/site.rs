//! The user's own code in a stack, as opposed to that of libraries and of the kernel.

use rustc_hash::FxHashMap;
use stallscope_recording::{FrameId, StackId, Table};

use crate::lines::{LIBRARY_FILES, SourceLine, source_lines};
use crate::name_list::is_among;
use crate::stack_table::{self, caller_of};
use crate::{Function, FunctionId, Profile};

const STANDARD_MODULES: &str =
    "libc.so* libc-* libm.so* libpthread* libstdc++* libc++* libgcc_s* libatomic* ld-linux* ld-musl* [vdso]";
const STANDARD_NAMES: &str = "std::* __gnu_cxx::* __gthread* __aarch64_* pthread_* __pthread_* ___pthread_* lll_* \
    sync.* sync/atomic.* runtime.* runtime/internal/* internal/* syscall.* os.* net.* time.* *@plt";
const RUST_STANDARD_NAMES: &str = "core::* alloc::*";
/// In a program that is linked statically, only their names and their lack of lines tell these from its own.
const C_LIBRARY_NAMES: &str = "__* _IO_* _dl_* _int_malloc _int_free malloc calloc realloc free cfree syscall do_futex_wait* \
    sem_* semop semtimedop sleep usleep nanosleep clock_nanosleep pause sigwait sigwaitinfo sigtimedwait sigsuspend \
    open open64 read write pread pread64 pwrite pwrite64 readv writev fsync fdatasync flock fcntl fcntl64 lockf \
    accept accept4 connect recv recvfrom recvmsg send sendto sendmsg poll ppoll select pselect epoll_wait epoll_pwait \
    wait waitpid wait4 waitid";
const START_UP_NAMES: &str = "_start __libc_start_* start_thread thread_start clone clone3 __clone* \
    execute_native_thread_routine runtime.goexit* runtime.main runtime.mstart*";
const SYSTEM_DIRECTORIES: &str = "/usr/lib/* /usr/lib64/* /lib/* /lib64/*";
const DEPENDENCY_FILES: [&str; 2] = ["/.cargo/registry/", "/pkg/mod/"];
/// A stack is shown from so many of its innermost functions.
const DEEPEST_SHOWN: usize = 512;

/// Whose code a function is. Of two, the first is the better one to point the user to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    User,
    /// A system's shared library, or a package that was compiled in.
    Dependency,
    /// The language's standard library.
    Standard,
    Kernel,
    /// Code without a name, outside the standard library.
    Unnamed,
    /// What starts a thread, and code of the standard library that has no name.
    Plumbing,
}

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

/// The authors of a recording's code.
pub(crate) struct Authors {
    /// For each level of each frame.
    levels: Table<FrameId, Box<[Author]>>,
    /// For each stack its best author, and the innermost of its entries that has code of that one.
    best: Table<StackId, (Author, StackId)>,
    /// For each call, a frame in the user's function that it was seen to call; `None` if there were several functions.
    callees: FxHashMap<FrameId, Option<FrameId>>,
}

/// What the name of a function says about its author, apart from its file.
#[derive(Clone, Copy)]
struct ByName {
    certain: Option<Author>,
    is_standard: bool,
    is_standard_in_rust: bool,
    is_standard_in_c: bool,
}

impl ByName {
    fn of(function: &Function) -> Self {
        let (name, is_in_standard_module) =
            (function.plain_name(), is_among(STANDARD_MODULES, &function.module));
        let certain = match function.miss {
            Some(_) if is_in_standard_module || function.is_kernel => Some(Author::Plumbing),
            Some(_) => Some(Author::Unnamed),
            None if function.is_kernel => Some(Author::Kernel),
            None if is_among(START_UP_NAMES, name) || name == stallscope_recording::MISSING_FRAMES => {
                Some(Author::Plumbing)
            }
            None => is_in_standard_module.then_some(Author::Standard),
        };
        let [is_standard, is_standard_in_rust, is_standard_in_c] =
            [STANDARD_NAMES, RUST_STANDARD_NAMES, C_LIBRARY_NAMES]
                .map(|list| certain.is_none() && is_among(list, name));
        Self { certain, is_standard, is_standard_in_rust, is_standard_in_c }
    }

    fn author(self, file: Option<&str>, is_system_library: bool) -> Author {
        // Where the file is known it decides: a user's trait for a library's type is named after that type.
        let is_standard = || match file {
            Some(file) if LIBRARY_FILES.iter().any(|part| file.contains(part)) => true,
            Some(file) if file.ends_with(".rs") => file.starts_with("library/"),
            Some(_) => self.is_standard,
            None => self.is_standard || self.is_standard_in_rust || self.is_standard_in_c,
        };
        let is_package = |file: &str| DEPENDENCY_FILES.iter().any(|part| file.contains(part));
        match self.certain {
            Some(author) => author,
            None if is_standard() => Author::Standard,
            None if is_system_library || file.is_some_and(is_package) => Author::Dependency,
            None => Author::User,
        }
    }
}

impl Authors {
    pub(crate) fn of(profile: &Profile<'_>) -> Self {
        let (recording, functions) = (profile.recording, &profile.functions);
        let by_name = functions.table().map(ByName::of);
        let is_system_library = recording
            .modules
            .map(|module| is_among(SYSTEM_DIRECTORIES, &module.path) && module.name().contains(".so"));
        let of_frame = |(id, frame): (FrameId, &stallscope_recording::Frame)| {
            let files = source_lines(profile, id)
                .map(|line| line.map(|line| line.file))
                .chain(std::iter::repeat(None));
            let levels = functions.levels(id).iter().zip(files);
            levels
                .map(|(level, file)| by_name[level.function].author(file, is_system_library[frame.module]))
                .collect()
        };
        let levels: Table<FrameId, Box<[Author]>> = recording.frames.iter().map(of_frame).collect();
        let mut callees = FxHashMap::default();
        let best = stack_table::inherit(recording, |id, stack, outer: Option<(Author, StackId)>| {
            if let Some(caller) =
                caller_of(stack).filter(|_| levels[stack.frame].last() == Some(&Author::User))
            {
                let callee = callees.entry(recording.stacks[caller].frame).or_insert(Some(stack.frame));
                *callee = callee.filter(|first| functions.holding(*first) == functions.holding(stack.frame));
            }
            let own = levels[stack.frame].iter().min().copied().unwrap_or(Author::Plumbing);
            outer.filter(|(author, _)| *author < own).unwrap_or((own, id))
        });
        Self { levels, best, callees }
    }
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

/// The innermost functions of `stack`, each with its author.
pub(crate) fn authored<'p>(
    profile: &'p Profile<'_>,
    stack: StackId,
) -> impl Iterator<Item = (Author, FunctionId)> + 'p {
    let levels = profile.recording.frames_of(stack).flat_map(|frame| {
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
    for (author, function) in authored(profile, stack) {
        if author == own {
            folded.extend(called.take().into_iter().chain(missing.take()).chain([function]));
        } else if author <= Author::Standard {
            called = Some(function);
        }
    }
    if folded.is_empty() { vec![own_site(profile, stack).1.function] } else { folded }
}
