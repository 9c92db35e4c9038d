//! Makes a seed for the `python` or the `hotspot` target from a process that has been stopped with SIGSTOP:
//! `cargo run -p stallscope-fuzz --example save_image PID FILE_NAME TID... > SEED`. The name is that of the runtime's file.

use std::error::Error;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stallscope_binaries::Binary;
use stallscope_binaries::find::{Finder, LiveFile, Places};
use stallscope_fuzz::{Image, StoppedThread, read_frames};
use stallscope_host::{Host, Process};
use stallscope_runtimes::{Memory, Program};
use stallscope_types::{Address, ElfAddress, Pid, Tid, Timestamp};

/// The process, and what has been read of it.
struct Saver {
    process: Process,
    file: Binary,
    saved: Mutex<Image>,
}

impl Saver {
    fn saved(&self) -> MutexGuard<'_, Image> {
        self.saved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn symbol(&self, name: &str, address: Option<ElfAddress>) -> Option<ElfAddress> {
        address.inspect(|address| _ = self.saved().symbols.insert(name.to_owned(), *address))
    }
}

impl Memory for Saver {
    fn read(&self, address: Address, bytes: &mut [u8]) -> Option<()> {
        self.process.read_memory(address, bytes).ok().filter(|length| *length == bytes.len())?;
        self.saved().memory.add(address.0, bytes);
        Some(())
    }

    fn now(&self) -> Timestamp {
        self.saved().now()
    }
}

impl Program for Saver {
    fn exported(&self, names: &[&str]) -> Vec<Option<ElfAddress>> {
        names
            .iter()
            .zip(self.file.exported(names))
            .map(|(name, address)| self.symbol(name, address))
            .collect()
    }

    fn private_symbol(&self, name: &str) -> Option<ElfAddress> {
        self.symbol(name, self.file.private_symbol(name))
    }

    fn section_address(&self, name: &str) -> Option<ElfAddress> {
        self.symbol(name, self.file.section_address(name))
    }

    fn initial_bytes(&self, address: ElfAddress, length: usize) -> Option<Vec<u8>> {
        self.file.initial_bytes(address, length).inspect(|bytes| self.saved().file.add(address.0, bytes))
    }

    fn function_parts(&self, _: ElfAddress) -> Vec<Range<ElfAddress>> {
        Vec::new()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [pid, name, tids @ ..] = &arguments[..] else {
        return Err("give a pid, a file's name and threads".into());
    };
    let process = Host::system().process(Pid(pid.parse()?));
    let maps = process.maps()?;
    let code =
        maps.iter().find(|it| it.executable && it.path.ends_with(name)).ok_or("it has no such file")?;
    let file = Finder::new(Host::system(), Places::default()).live(LiveFile {
        process: Some(&process),
        path: &code.path,
        inode: Some(code.file),
        start: code.start,
        end: code.end,
        offset: code.offset,
        mapped_at: None,
    });
    let bias = file.bias(code.start, code.offset).ok_or("the file cannot be read")?;
    let mut threads = Vec::new();
    for tid in tids {
        let tid = Tid(tid.parse()?);
        let [stack, instruction] = process.blocked_at(tid)?.ok_or("it has not been stopped")?;
        threads.push(StoppedThread { tid, stack_pointer: stack.0, instruction_pointer: instruction.0 });
    }
    let start = || Image { name: name.clone(), bias, threads: threads.clone(), ..Image::default() };
    let saver = Arc::new(Saver { process, file, saved: Mutex::new(start()) });
    read_frames(&start(), &(Arc::clone(&saver) as Arc<dyn Program>), &*saver);
    Ok(io::stdout().write_all(&saver.saved().to_bytes())?)
}
