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
use rustix::process::{DumpableBehavior, Resource, dumpable_behavior, geteuid, getrlimit};

/// Keep it for as long as the command may start other programs.
pub(crate) struct Preload {
    library: File,
    memory: File,
    /// The directory in which a program finds both.
    directory: String,
}

impl Preload {
    /// The compiled `library` of the layer with this `name`, and so many `bytes` for it, as `map` has mapped them.
    pub(crate) fn new<Channel>(
        name: &str,
        library: &[u8],
        bytes: usize,
        map: impl FnOnce(&File) -> Option<Channel>,
    ) -> io::Result<(Self, Channel)> {
        // Nobody may look into a process that has file capabilities, so then the files are inherited.
        let is_open = dumpable_behavior() == Ok(DumpableBehavior::Dumpable) || geteuid().is_root();
        let flags =
            if is_open { MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC } else { MemfdFlags::ALLOW_SEALING };
        let create = |part: &str, fill: &dyn Fn(&mut File) -> io::Result<()>| -> io::Result<File> {
            let mut file = File::from(memfd_create(format!("stallscope-{name}-{part}"), flags)?);
            fill(&mut file)?;
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
            Ok(file)
        };
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let library = create("layer", &|file| file.write_all(library))?;
        let memory = create("channel", &|file| file.set_len(bytes as u64))?;
        let channel = map(&memory).ok_or_else(io::Error::last_os_error)?;
        let process = if is_open { std::fs::read_link("/proc/self")? } else { "self".into() };
        Ok((Self { library, memory, directory: format!("/proc/{}/fd", process.display()) }, channel))
    }

    /// Makes `command`, and all that it starts, load the library before any other, and find the memory in `variable`.
    pub(crate) fn add_to(&self, command: &mut Command, variable: &str) {
        let path = |file: &File| format!("{}/{}", self.directory, file.as_raw_fd());
        // AddressSanitizer ends a program in which it is not the first library.
        for (name, ours) in
            [("LD_PRELOAD", &*path(&self.library)), ("ASAN_OPTIONS", "verify_asan_link_order=0")]
        {
            let given = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
            let others = given.map(OsString::from).or_else(|| std::env::var_os(name));
            let all: Vec<OsString> = [ours.into()].into_iter().chain(others).collect();
            command.env(name, all.join(":".as_ref()));
        }
        command.env(variable, path(&self.memory));
    }
}
