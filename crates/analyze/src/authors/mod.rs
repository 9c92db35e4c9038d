//! Whose code each frame is: the user's, a library's or the kernel's.

mod managed;
mod wrappers;

use rustc_hash::FxHashMap;
use stallscope_recording::{Frame, FrameId, MISSING_FRAMES, Recording, StackId, Table};

use crate::name_list::is_among;
use crate::stack_table::{self, caller_of};
use crate::{Function, Functions};
pub(crate) use managed::CPYTHON;
pub(crate) use wrappers::is_wrapper;

/// Parts of the paths of the standard libraries' source files.
pub(crate) const LIBRARY_FILES: [&str; 5] =
    ["/rustc/", "/lib/rustlib/src/", "/include/c++/", "/usr/lib/gcc/", "/usr/include/"];
const STANDARD_MODULES: &str = "libc.so* libc-* libm.so* libpthread* libstdc++* libc++* libgcc_s* libatomic* ld-linux* ld-musl* [vdso] \
    memfd:stallscope-*";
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
/// Graphics drivers and layers, wherever they are installed.
const DRIVER_MODULES: &str = "libvulkan* libVkLayer_* libgallium* libnvidia-* *_dri.so";
const DEPENDENCY_FILES: [&str; 2] = ["/.cargo/registry/", "/pkg/mod/"];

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

/// The authors of a recording's code.
pub(crate) struct Authors {
    /// For each level of each frame.
    pub(crate) levels: Table<FrameId, Box<[Author]>>,
    /// For each stack its best author, and the innermost of its entries that has code of that one.
    pub(crate) best: Table<StackId, (Author, StackId)>,
    /// For each call, a frame in the user's function that it was seen to call; `None` if there were several functions.
    pub(crate) callees: FxHashMap<FrameId, Option<FrameId>>,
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
            None if is_among(START_UP_NAMES, name) || name == MISSING_FRAMES => Some(Author::Plumbing),
            None => {
                is_in_standard_module.then_some(Author::Standard).or(managed::author_of_function(function))
            }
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
    pub(crate) fn of(recording: &Recording, functions: &Functions) -> Self {
        let by_name = functions.table().map(ByName::of);
        let is_system_library = recording.modules.map(|module| {
            (is_among(SYSTEM_DIRECTORIES, &module.path) && module.name().contains(".so"))
                || is_among(DRIVER_MODULES, module.name())
        });
        let by_module: Table<_, _> = recording
            .modules
            .iter()
            .map(|(id, module)| managed::author_of_module(module, recording.runtimes.get(&id).copied()))
            .collect();
        let of_frame = |(id, frame): (FrameId, &Frame)| {
            let files = recording.lines[id]
                .iter()
                .map(|location| Some(recording.text(location.file)).filter(|file| !file.is_empty()))
                .chain(std::iter::repeat(None));
            let levels = functions.levels(id).iter().zip(files);
            levels
                .map(|(level, file)| by_name[level.function].author(file, is_system_library[frame.module]))
                .map(|own| match (own, by_module[frame.module]) {
                    (Author::Unnamed, Some(Author::Standard)) => Author::Plumbing,
                    (_, of_module) => own.max(of_module.unwrap_or(Author::User)),
                })
                .collect()
        };
        let levels: Table<FrameId, Box<[Author]>> = recording.frames.iter().map(of_frame).collect();
        let mut callees = FxHashMap::default();
        let is_managed = |frame| functions[functions.holding(frame)].language.is_managed();
        let best = stack_table::inherit(recording, |id, stack, outer: Option<(Author, StackId)>| {
            if let Some(caller) = caller_of(stack)
                .filter(|_| levels[stack.frame].last() == Some(&Author::User) && !is_managed(stack.frame))
            {
                let callee = callees.entry(recording.stacks[caller].frame).or_insert(Some(stack.frame));
                *callee = callee.filter(|first| functions.holding(*first) == functions.holding(stack.frame));
            }
            let own = levels[stack.frame].iter().min().copied().unwrap_or(Author::Plumbing);
            // Python's or Java's own library says more than the C library under it.
            let says_more =
                |entry: StackId| is_managed(recording.stacks[entry].frame) && !is_managed(stack.frame);
            let is_better = |&(author, entry): &(Author, StackId)| {
                author < own || author == own && own == Author::Standard && says_more(entry)
            };
            outer.filter(is_better).unwrap_or((own, id))
        });
        Self { levels, best, callees }
    }
}
