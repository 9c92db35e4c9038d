//! What the frames of Python and Java say of a wait.

use stallscope_recording::StackId;
use stallscope_types::Language;

use super::class::{Class, WaitKind};
use crate::authors::Author;
use crate::name_list::is_among;
use crate::site::authored;
use crate::{Function, Profile};

/// Where a JVM stops a thread: at a safepoint, or until its collector has made room.
const JVM_PAUSES: &str = "SafepointSynchronize::block* VMThread::execute VMThread::wait_until_executed \
    *PageAllocator::alloc_page_stall *::handle_alloc_failure ShenandoahPacer::*";
pub(super) const JAVA_LOCKS: &str = "java.util.concurrent.locks.ReentrantLock.* java.util.concurrent.locks.StampedLock.* \
    java.util.concurrent.locks.ReentrantReadWriteLock$ReadLock.* java.util.concurrent.locks.ReentrantReadWriteLock$WriteLock.* \
    _complete_monitor_locking_Java monitorenter_*";
const SEMAPHORE_WAITS: &str =
    "java.util.concurrent.Semaphore.acquire* java.util.concurrent.Semaphore.tryAcquire*";
/// Where a pool's thread waits for its next task.
const JAVA_POOLS: &str = "*ThreadPoolExecutor.getTask java.util.concurrent.ForkJoinPool.awaitWork";
/// The same in Python's standard library, with the files of those functions.
const PYTHON_POOLS: [(&str, &str); 3] = [
    ("thread.py", "_worker"),
    ("process.py", "_process_worker *wait_result_broken_or_wakeup"),
    ("pool.py", "worker *_handle_workers *_handle_tasks *_handle_results"),
];
/// What those wait through. A function of another file, or a `run`, is a task.
const PYTHON_POOL_FILES: &str = "thread.py process.py pool.py queue.py queues.py threading.py synchronize.py connection.py selectors.py [python]";
/// These take a lock that the program has made, unless one of the next files does so.
const PYTHON_LOCKS: &str = "lock_PyThread_acquire_lock* rlock_acquire* _thread_lock_* _thread_RLock_*";
const PYTHON_EVENTS: &str = "threading.py queue.py";
const PYTHON_JOINS: &str = "*join *_wait_for_tstate_lock *_shutdown";

fn functions<'p>(profile: &'p Profile<'_>, stack: StackId) -> impl Iterator<Item = (Author, &'p Function)> {
    authored(profile, stack).map(|(author, function)| (author, &profile.functions[function]))
}

/// Whether `stack` is in something that an asyncio loop runs: its own, or uvloop.
pub(super) fn is_in_event_loop(profile: &Profile<'_>, stack: StackId) -> bool {
    let outwards = profile.levels(stack).map(|level| &profile.functions[level.function]);
    outwards.skip_while(|function| function.language != Language::Python).any(|function| {
        function.module == "events.py" && function.plain_name().ends_with("_run")
            || function.module.starts_with("loop.cpython")
    })
}

/// Whether it is that of a pool's thread between two tasks. Such threads wake each other, as a lock's waiters do.
fn is_between_tasks(profile: &Profile<'_>, stack: StackId) -> bool {
    let mut is_in_library = true;
    let outwards = functions(profile, stack).take_while(|(author, function)| {
        *author != Author::User && !is_among(JAVA_LOCKS, function.plain_name())
    });
    for (author, function) in outwards.filter(|(_, function)| function.language.is_managed()) {
        let name = function.plain_name();
        let is_pythons = |(file, names): &(&str, &str)| function.module == *file && is_among(names, name);
        is_in_library &= author >= Author::Standard
            && is_among(PYTHON_POOL_FILES, &function.module)
            && !name.ends_with(".run");
        if is_among(JAVA_POOLS, name) || is_in_library && PYTHON_POOLS.iter().any(is_pythons) {
            return true;
        }
    }
    false
}

/// The class of a wait in `stack` that would `otherwise` have another.
pub(super) fn refine(profile: &Profile<'_>, stack: StackId, otherwise: Class) -> Class {
    let mut outwards = functions(profile, stack).map(|(_, function)| function);
    let mut in_vm = outwards.by_ref().take_while(|function| function.language != Language::Java);
    if in_vm.any(|function| is_among(JVM_PAUSES, function.plain_name())) {
        return if outwards.any(|function| function.language == Language::Java) {
            Class::JvmPause
        } else {
            Class::Parked
        };
    }
    match otherwise {
        Class::Stall(_) => otherwise,
        // Nothing that an event loop runs may wait, since every other task then waits too.
        _ if is_in_event_loop(profile, stack) => Class::Stall(match otherwise {
            Class::Event(kind) | Class::Reply(kind) => kind,
            Class::Sleep => WaitKind::Sleep,
            _ => WaitKind::Other,
        }),
        Class::Event(_) if is_between_tasks(profile, stack) => Class::Parked,
        _ => otherwise,
    }
}

/// What a wait for one of Python's locks is, by who asks for that.
pub(super) fn in_python_lock(profile: &Profile<'_>, stack: StackId) -> Option<Class> {
    let mut is_programs = false;
    for (author, function) in functions(profile, stack) {
        is_programs |= is_among(PYTHON_LOCKS, function.plain_name());
        if function.language == Language::Python && author <= Author::Standard {
            return match author == Author::Standard && is_among(PYTHON_EVENTS, &function.module) {
                true => is_among(PYTHON_JOINS, function.plain_name()).then_some(Class::Child),
                false => is_programs.then_some(Class::Stall(WaitKind::Lock)),
            };
        }
    }
    None
}

/// Whether a thread that wakes another in `stack` only passes on its own turn, as each waiter of a `Semaphore` does.
pub(super) fn passes_on_turn(profile: &Profile<'_>, stack: StackId) -> bool {
    let mut names = functions(profile, stack).map(|(_, function)| function.plain_name());
    names.any(|name| is_among(SEMAPHORE_WAITS, name))
}
