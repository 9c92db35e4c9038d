//! Opening a recording's events, and starting its threads.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stallscope_binaries::find::Finder;
use stallscope_host::cgroup_members;
use stallscope_perf::live::{self, Drain, Sampler, Scope, spawn_held};
use stallscope_recording::{Note, Writer};
use stallscope_types::{Pid, Timestamp};

use super::attach::{self, attach_processes};
use super::births::{ADVICE, Births};
use super::session::{Sampling, Session, Shared};
use super::unwind::Unwinder;
use super::world::Live;
use super::write::Message;
use super::{Events, Options, Plan, SamplingError, Target, blocked, drain, lines, write};
use crate::events::Support;
use crate::setup::setup;
use crate::time::{Accountant, Members};

/// A thread that ends up with two events has the samples of one of them dropped.
const ATTACH_PASSES: usize = 4;
const LONGEST_DRAIN_PERIOD: Duration = Duration::from_millis(100);

/// If memory runs out while we record, the kernel is to kill us and not the target.
const FIRST_TO_BE_KILLED: i32 = 1000;
/// The score that we were given, and that a command inherits.
static OWN_OOM_SCORE: OnceLock<Option<i32>> = OnceLock::new();

/// A recording whose events are open, but which has sampled and written nothing yet.
pub struct Prepared {
    /// What it will sample.
    pub plan: Plan,
    /// The processes that were asked for by number.
    pub roots: Vec<Pid>,
    /// Where it falls short of what was asked.
    pub notes: Vec<Note>,
    sampler: Sampler,
    drain: Drain,
    world: Live,
    finder: Arc<Finder>,
    options: Options,
    /// The processes that run already, and so must be looked at before the first sample.
    running: Vec<Pid>,
    descriptor_limit: Rlimit,
    /// When a command was launched, and its process.
    launched: Option<(Timestamp, Pid)>,
    members: Members,
    _cgroup: Option<OwnedFd>,
}

impl Prepared {
    /// Opens the events. The calling thread must outlive the recording.
    pub fn new(finder: Arc<Finder>, options: Options) -> Result<Self, SamplingError> {
        let host = finder.host();
        let descriptor_limit = raise_descriptor_limit();
        let roots = attach::resolve(host, &options.target)?;
        let cgroup_path = match &options.target {
            Target::Cgroup(path) => Some(host.cgroup_directory(path)?),
            _ => None,
        };
        let plan = Plan::new(host, Support::probe(host)?, &options)?;
        let capabilities = plan.support.capabilities;
        let is_wide = options.target.is_wide();
        if is_wide && !capabilities.whole_machine {
            return Err(SamplingError::WholeMachine);
        }
        let cgroup = cgroup_path.as_deref().map(attach::open_directory).transpose()?;
        let cpus = &plan.support.cpus;
        let most_locked = (host.lockable_bytes(cpus.len()).filter(|_| options.locked_part < 1.0))
            .map_or(usize::MAX, |bytes| (bytes as f64 * options.locked_part) as usize);
        let mut sampler =
            Sampler::new(capabilities, &plan.groups, plan.sampling, cpus, plan.ring_bytes, most_locked)?;
        plan.spe.iter().try_for_each(|event| sampler.add_spe(host, event))?;
        let mut notes = shortfalls(&plan, &options, sampler.ring_bytes());
        let members = match (&options.target, cgroup_path.clone()) {
            (_, Some(path)) => Members::Cgroup(path),
            (Target::Processes(_), _) => Members::Family(roots.iter().copied().collect()),
            (Target::Launched, _) => Members::Launched(FxHashSet::default()),
            _ => Members::Everything,
        };
        if options.off_cpu
            && !capabilities.kernel
            && roots.iter().any(|pid| blocked::is_forbidden(&host.process(*pid)))
        {
            notes.push(Note::Warning(blocked::FORBIDDEN.to_owned()));
        }
        let running = match (&options.target, cgroup.as_ref().zip(cgroup_path)) {
            (Target::Processes(_), _) => {
                let attached = attach_processes(host, &roots, ATTACH_PASSES, |_, tid| {
                    sampler.attach(Scope::Thread(tid))
                })?;
                let refused = attached
                    .refused
                    .iter()
                    .map(|pid| format!("Process {pid}, a descendant, is not recorded; that needs sudo."));
                notes.extend(refused.map(Note::Warning));
                attached.processes
            }
            (_, Some((directory, path))) => sampler
                .attach(Scope::Cgroup(directory))
                .map(|()| cgroup_members(&path))
                .map_err(attach::explain)?,
            (Target::Launched, _) => {
                sampler.attach(Scope::Launched).map(|()| Vec::new()).map_err(attach::explain)?
            }
            _ => sampler
                .attach(Scope::Everything)
                .map_err(attach::explain)
                .and_then(|()| Ok(host.processes()?))?,
        };
        if !is_wide && capabilities.whole_machine && plan.memory.is_none() {
            sampler.watch_kernel_code().map_err(attach::explain)?;
        }
        let drain = sampler.drain();
        let world = Live::new(Arc::clone(&finder), &plan, drain.decoder(), !is_wide);
        Ok(Self {
            plan,
            roots,
            notes,
            sampler,
            drain,
            world,
            finder,
            options,
            running,
            descriptor_limit,
            launched: None,
            members,
            _cgroup: cgroup,
        })
    }

    /// Starts a program with the limits that we were given. Call it on the thread that prepared.
    pub fn launch(&mut self, command: &mut Command) -> io::Result<Child> {
        // Under a wider target the program must not run before sampling does.
        if self.options.target != Target::Launched {
            self.sampler.start_task_records()?;
            self.sampler.start_samples()?;
        }
        let time = live::now();
        let spawn = |command: &mut Command| {
            setrlimit(Resource::Nofile, self.descriptor_limit)?;
            let set_oom_score = |score| _ = self.finder.host().replace_oom_score(score);
            let own_score = OWN_OOM_SCORE.get().copied().flatten().inspect(|score| set_oom_score(*score));
            let child = command.spawn();
            own_score.inspect(|_| set_oom_score(FIRST_TO_BE_KILLED));
            child
        };
        let child = if self.options.target == Target::Launched && self.sampler.must_follow() {
            spawn_held(command, spawn, |held| {
                raise_descriptor_limit();
                // After a failure, the record of its exec leads to another try.
                if let Err(error) = self.sampler.follow_from_exec(held.pid) {
                    self.notes.push(Note::Warning(format!(
                        "The command could not be given counters, so its start went unsampled: {error}. {ADVICE}"
                    )));
                }
            })
        } else {
            spawn(command)
        };
        raise_descriptor_limit();
        self.launched = child.as_ref().ok().map(|child| (time, Pid(child.id())));
        child
    }

    /// Starts sampling into `writer`. `target` says in words what is recorded.
    pub fn start(self, mut writer: Writer<File>, target: String) -> Result<Session, SamplingError> {
        let Self {
            plan, sampler, drain, world, finder, options, running, notes, launched, mut members, ..
        } = self;
        plan.memory.iter().try_for_each(|setup| writer.memory(setup)).map_err(SamplingError::Write)?;
        plan.cores.iter().try_for_each(|core| writer.core(core)).map_err(SamplingError::Write)?;
        let (shared, (messages, inbox), (work, work_inbox)) =
            (Arc::<Shared>::default(), mpsc::channel(), mpsc::channel());
        let ((producer, consumer), (stop_reader, stop), (ready, await_ready)) =
            (drain::queue(), io::pipe()?, mpsc::channel());
        let drain_period = (options.interval / 4).clamp(Duration::from_millis(1), LONGEST_DRAIN_PERIOD);
        let follows_threads = !options.target.is_wide();
        let unwinder = Unwinder {
            world,
            decoder: drain.decoder(),
            shared: Arc::clone(&shared),
            writer: messages.clone(),
            flush_period: options.interval.saturating_sub(drain_period).max(drain_period),
            follows_threads,
            launched: launched.map(|(_, pid)| pid),
            births: (follows_threads && sampler.must_follow()).then(Births::default),
            memory: match options.events {
                Events::Memory(_, hot_code) => plan.memory.map(|setup| (setup, hot_code)),
                _ => None,
            },
            capabilities: plan.support.capabilities,
            off_cpu: options.off_cpu.then(|| (plan.sampling, plan.switch_sampler())),
        };
        // A launched program switches its events on by itself, at exec.
        let starts_itself = options.target == Target::Launched;
        if !starts_itself {
            sampler.start_task_records()?;
        }
        if let (Members::Launched(known), Some((_, pid))) = (&mut members, launched) {
            known.insert(pid);
            shared.processes().insert(pid);
        }
        *shared.sampler() = Some(sampler);
        let (to_writer, host) = (messages.clone(), finder.host().clone());
        OWN_OOM_SCORE.get_or_init(|| host.replace_oom_score(FIRST_TO_BE_KILLED));
        if options.lines {
            spawn("lines", move || lines::run(&work_inbox, &to_writer, &host))?;
        }
        let (work, ourselves) = (options.lines.then_some(work), finder.host().own_process());
        let writer = spawn("write", move || write::run(writer, &inbox, work, &ourselves))?;
        let drainer = spawn("drain", move || drain::run(drain, &producer, &stop_reader, drain_period))?;
        let unwinder = spawn("unwind", move || unwinder.run(&running, || _ = ready.send(()), &consumer))?;
        await_ready.recv().map_err(io::Error::other)?;

        let start = launched.map_or_else(live::now, |(time, _)| time);
        shared.sampler().iter().filter(|_| !starts_itself).try_for_each(Sampler::start_samples)?;
        for message in std::iter::once(Message::Begin(setup(finder.host(), target, start)))
            .chain(notes.into_iter().map(Message::Note))
        {
            let _ = messages.send(message);
        }

        let (stop_accounts, is_stopped) = mpsc::channel();
        let (to_writer, known, interval) = (messages.clone(), Arc::clone(&shared), options.interval);
        let accountant = (plan.memory.is_none() && finder.host().proc_matches_our_pids())
            .then(|| Accountant::new(finder.host().clone(), members, start));
        let accountant = spawn("time", move || {
            let write = |times| _ = to_writer.send(Message::Times(times));
            accountant?.run(
                &is_stopped,
                interval,
                || (known.process_list(), known.detached_processes()),
                write,
            )
        })?;
        Ok(Session {
            start,
            sampling: Some(Sampling { stop, drainer, unwinder, stop_accounts, accountant }),
            shared,
            messages,
            writer,
        })
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(body)
}

/// Returns the limit as it was. Failing is no obstacle, since events can spill into further descriptor tables.
pub(crate) fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}

fn shortfalls(plan: &Plan, options: &Options, ring_bytes: usize) -> Vec<Note> {
    let mut notes = Vec::new();
    if plan.frequency < options.frequency {
        notes.push(format!(
            "The frequency was lowered from {} to {} Hz, which is this kernel's limit (kernel.perf_event_max_sample_rate).",
            options.frequency, plan.frequency
        ));
    }
    if !plan.support.capabilities.kernel && plan.memory.is_none() {
        notes.push(
            "Kernel frames are missing, and time in the kernel is not sampled. To include them, record with sudo, \
             or set kernel.perf_event_paranoid=1."
                .to_owned(),
        );
    }
    if ring_bytes < plan.ring_bytes {
        notes.push(format!(
            "The sample buffers were shrunk from {} to {} KiB for each CPU, to fit the limit on locked memory. \
             If samples get lost, raise `ulimit -l`.",
            plan.ring_bytes >> 10,
            ring_bytes >> 10
        ));
    }
    notes.into_iter().map(Note::Remark).collect()
}
