//! A file that a command's result goes to, or the standard output.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use stallscope_collect::is_recording;

use crate::terminal;

pub(crate) struct Output<'a>(pub(crate) Option<&'a Path>);

impl<'a> Output<'a> {
    /// `flag` is the one that gave the path, for which `-` is the standard output.
    pub(crate) fn new(path: Option<&'a Path>, flag: &str) -> anyhow::Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        if let Some(path) = path {
            ensure!(
                !holds_recording(path),
                "{} is a recording, and would be lost; give {flag} another name",
                path.display()
            );
        }
        Ok(Self(path))
    }

    /// A new file is readable by its owner alone, as the recording is.
    pub(crate) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let Some(path) = self.0 else { return terminal::print(false, write) };
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.map(BufWriter::new)
            .and_then(|mut file| write(&mut file).and_then(|()| file.flush()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes a page, and says where.
    pub(crate) fn write_page(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.write(write)?;
        self.0.inspect(|path| terminal::status(&format!("Wrote {}; open it in a browser.", path.display())));
        Ok(())
    }
}

fn holds_recording(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && is_recording(&start)
}
