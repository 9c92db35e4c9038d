//! Having a command load a library of ours, which writes to memory that it shares with us.
//!
//! Both are anonymous files of ours, which programs open through `/proc`. So nothing is left behind, and a `/tmp` that
//! forbids code does not matter.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::Command;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{DumpableBehavior, Resource, dumpable_behavior, geteuid, getrlimit};

/// An open file, and the path at which the command finds it for as long as this is kept.
pub(crate) struct SharedFile {
    file: File,
    pub(crate) path: String,
}

impl SharedFile {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        // Nobody may look into a process that has file capabilities, so then the file is inherited.
        let is_open = dumpable_behavior() == Ok(DumpableBehavior::Dumpable) || geteuid().is_root();
        fcntl_setfd(&file, if is_open { FdFlags::CLOEXEC } else { FdFlags::empty() })?;
        let process = if is_open { std::fs::read_link("/proc/self")? } else { "self".into() };
        Ok(Self { path: format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()), file })
    }

    fn anonymous(name: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        let flags = MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC;
        let mut file = File::from(memfd_create(format!("stallscope-{name}"), flags)?);
        fill(&mut file)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        Self::new(file)
    }

    /// The compiled layer of this `name`.
    pub(crate) fn layer(name: &str, library: &[u8]) -> io::Result<Self> {
        Self::anonymous(&format!("{name}-layer"), |file| file.write_all(library))
    }
}

/// What `variable` will be for `command`.
pub(crate) fn inherited(command: &Command, variable: &str) -> Option<OsString> {
    let given = command.get_envs().find(|(key, _)| *key == variable).and_then(|(_, value)| value);
    given.map(OsString::from).or_else(|| std::env::var_os(variable))
}

/// Keep it for as long as the command may start other programs.
pub(crate) struct Preload {
    library: SharedFile,
    memory: SharedFile,
}

impl Preload {
    /// The compiled `library` of the layer with this `name`, and so many `bytes` for it, as `map` has mapped them.
    pub(crate) fn new<Channel>(
        name: &str,
        library: &[u8],
        bytes: usize,
        map: impl FnOnce(&File) -> Option<Channel>,
    ) -> io::Result<(Self, Channel)> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let library = SharedFile::layer(name, library)?;
        let memory = SharedFile::anonymous(&format!("{name}-channel"), |file| file.set_len(bytes as u64))?;
        let channel = map(&memory.file).ok_or_else(io::Error::last_os_error)?;
        Ok((Self { library, memory }, channel))
    }

    /// Makes `command`, and all that it starts, load the library before any other, and find the memory in `variable`.
    pub(crate) fn add_to(&self, command: &mut Command, variable: &str) {
        // AddressSanitizer ends a program in which it is not the first library.
        for (name, ours) in
            [("LD_PRELOAD", &*self.library.path), ("ASAN_OPTIONS", "verify_asan_link_order=0")]
        {
            let all: Vec<OsString> = [ours.into()].into_iter().chain(inherited(command, name)).collect();
            command.env(name, all.join(":".as_ref()));
        }
        command.env(variable, &self.memory.path);
    }
}
