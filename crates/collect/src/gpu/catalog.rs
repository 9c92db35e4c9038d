//! Asking the drivers what they can count. They run in another process, where they cannot harm us.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use stallscope_gpu_channel::{BYTES, Channel, Context, LIST_VARIABLE, Message, Offer, PATH_VARIABLE};

use super::layers::{LayerError, Libraries};
use crate::preload::Preload;

const TIMEOUT: Duration = Duration::from_secs(30);

/// What a driver can count.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Its name for the device, and its version of the API.
    pub driver: String,
    /// The counters.
    pub offers: Vec<Offer>,
}

/// Those that the layer `library` lists, which is at least one. `tool` is what a user would check the driver of `api` with.
fn ask(library: &[u8], api: &str, tool: &str) -> Result<Vec<Catalog>, String> {
    let (files, channel) = Preload::new("gpu", library, BYTES, Channel::map)
        .map_err(|error| LayerError::from(error).to_string())?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", ":"]).env(LIST_VARIABLE, "1").stdout(Stdio::null()).stderr(Stdio::null());
    files.add_to(&mut command, PATH_VARIABLE);
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot run /bin/sh, in which the driver is asked: {error}"))?;
    let (mut catalogs, mut problem, started) = (Vec::<Catalog>::new(), None, Instant::now());
    let status = loop {
        let status = child.try_wait().map_err(|error| error.to_string())?;
        channel.receive(|_, message| match (message, catalogs.last_mut()) {
            (Message::Context(Context { version, renderer, .. }), _) => {
                catalogs.push(Catalog { driver: format!("{renderer}, {version}"), offers: Vec::new() });
            }
            (Message::Offer(offer), Some(catalog)) => catalog.offers.push(offer),
            (Message::Problem(text), _) => problem = Some(text),
            _ => {}
        });
        match status {
            Some(status) => break status,
            None if started.elapsed() > TIMEOUT => _ = child.kill(),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    match problem {
        Some(problem) => Err(problem),
        None if !status.success() => {
            Err(format!("the {api} driver failed or hung ({status}); check it with `{tool}`"))
        }
        None if catalogs.is_empty() => {
            Err(format!("the {api} layer was not loaded; it needs glibc, and /proc"))
        }
        None => Ok(catalogs),
    }
}

impl Catalog {
    /// That of the default driver of GL, or why it is not known and the fix.
    pub fn of_gl(libraries: Libraries) -> Result<Self, String> {
        ask(libraries.gl, "GL", "eglinfo").map(|mut all| all.swap_remove(0))
    }

    /// That of each Vulkan device, likewise.
    pub fn of_vulkan(libraries: Libraries) -> Result<Vec<Self>, String> {
        ask(libraries.vulkan, "Vulkan", "vulkaninfo")
    }
}
