use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use stallscope_binaries::find::{Debuginfod, Finder, Places};
use stallscope_binaries::kernel::{ListError, SymbolList};
use stallscope_host::Host;

use crate::terminal;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols")]
pub(crate) struct SymbolArgs {
    /// A directory of binaries, debug files and JIT maps, searched by build id and by name (repeatable)
    #[arg(long, value_name = "DIR")]
    pub(crate) symbols: Vec<PathBuf>,

    /// A copy of the recorded machine's file system
    #[arg(long, value_name = "DIR")]
    pub(crate) sysroot: Option<PathBuf>,

    /// A copy of the recorded machine's /proc/kallsyms, or its System.map
    #[arg(long, value_name = "FILE")]
    pub(crate) kallsyms: Option<PathBuf>,

    /// The recorded kernel's uncompressed image, with symbols
    #[arg(long, value_name = "FILE")]
    pub(crate) vmlinux: Option<PathBuf>,
}

impl SymbolArgs {
    /// Each place that was given, as it would be typed again.
    pub(crate) fn flags(&self) -> Vec<String> {
        let single =
            [("--sysroot", &self.sysroot), ("--kallsyms", &self.kallsyms), ("--vmlinux", &self.vmlinux)]
                .into_iter()
                .filter_map(|(flag, path)| Some((flag, path.as_ref()?)));
        self.symbols
            .iter()
            .map(|path| ("--symbols", path))
            .chain(single)
            .map(|(flag, path)| format!("{flag}{}", super::as_words([path.as_path()])))
            .collect()
    }

    /// A finder for reading recordings. A place that does not exist is a mistake, and is refused.
    pub(crate) fn finder(&self) -> anyhow::Result<Arc<Finder>> {
        let status = |flag: &str, path: &Path| {
            path.metadata().with_context(|| format!("cannot use {flag} {}", path.display()))
        };
        for path in &self.symbols {
            status("--symbols", path)?;
        }
        if let Some(path) = &self.sysroot {
            ensure!(
                status("--sysroot", path)?.is_dir(),
                "--sysroot {} is not a directory; unpack or mount it first",
                path.display()
            );
        }
        if let Some(path) = &self.vmlinux {
            ensure!(
                status("--vmlinux", path)?.is_file(),
                "--vmlinux {} is not a regular file",
                path.display()
            );
        }
        // A list with hidden addresses is a fact about the kernel, which the report explains.
        if let Some((path, Err(error))) = self.kallsyms.as_ref().map(|path| (path, SymbolList::read(path)))
            && !matches!(error, ListError::Hidden)
        {
            bail!(
                "cannot use --kallsyms {}: {error}. `sudo cat /proc/kallsyms > FILE` makes such a list",
                path.display()
            );
        }
        let Self { symbols, sysroot, kallsyms, vmlinux } = self.clone();
        let perf_cache = std::env::home_dir().map(|home| home.join(".debug"));
        let debuginfod = Debuginfod::from_environment(|url| terminal::status(&format!("Downloading {url}")));
        Ok(Finder::new(
            Host::system(),
            Places { symbols, sysroot, kallsyms, vmlinux, perf_cache, debuginfod },
        ))
    }
}
