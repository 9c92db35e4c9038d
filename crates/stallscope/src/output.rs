//! A file that a command's result goes to, or the standard output.
//!
//! The result is written beside the file and takes its place only when it is complete, and only if that is a
//! result of the same kind. So neither a full disk nor a slip of the keyboard loses anything.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, ensure};
use stallscope_collect::is_recording;
use stallscope_present::Format;
use stallscope_session::survive_size_limit;

use crate::destination::sudo_user;
use crate::terminal;

pub(crate) struct Output<'a> {
    pub(crate) path: Option<&'a Path>,
    format: Format,
    flag: &'static str,
}

impl<'a> Output<'a> {
    /// `flag` is the one that gave the path, for which `-` is the standard output.
    pub(crate) fn new(path: Option<&'a Path>, format: Format, flag: &'static str) -> anyhow::Result<Self> {
        let output = Self { path: path.filter(|path| *path != Path::new("-")), format, flag };
        output.path.map_or(Ok(()), |path| output.check(path)).map(|()| output)
    }

    fn check(&self, path: &Path) -> anyhow::Result<()> {
        if !path.is_file() || is_stream(path) {
            return Ok(());
        }
        let (mut start, name, flag) = (Vec::new(), path.display(), self.flag);
        File::open(path)
            .and_then(|file| file.take(Format::START_BYTES).read_to_end(&mut start))
            .with_context(|| {
                format!("cannot see what {name} is, which would be lost; give {flag} another name")
            })?;
        ensure!(!is_recording(&start), "{name} is a recording, and would be lost; give {flag} another name");
        ensure!(
            start.is_empty() || self.format.recognises(&start),
            "{name} is not {}, and would be lost; remove it, or give {flag} another name",
            self.format.title()
        );
        Ok(())
    }

    /// A new file is readable by its owner alone, as the recording is.
    pub(crate) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let Some(path) = self.path else { return terminal::print(false, write) };
        self.check(path)?;
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = match is_stream(path) {
            true => File::options().append(true).open(path).and_then(|file| fill(&file)),
            false => replace(path, fill),
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes a page, and says where.
    pub(crate) fn write_page(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.write(write)?;
        self.path
            .inspect(|path| terminal::status(&format!("Wrote {}; open it in a browser.", path.display())));
        Ok(())
    }
}

/// Whether `path` is a device, a pipe or an open descriptor, which have no contents to replace.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|stream| path.starts_with(stream))
        || path.metadata().is_ok_and(|status| !status.is_file())
}

fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    survive_size_limit()?;
    // A link stays, and the file behind it is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let earlier = path.metadata().ok();
    if earlier.as_ref().is_some_and(|status| status.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    let file = tempfile::Builder::new().prefix(".stallscope").tempfile_in(path.parent().unwrap_or(&path));
    let file = file.map_err(|error| {
        io::Error::other(format!("no file can be made in its directory ({})", error.kind()))
    })?;
    fill(file.as_file())?;
    earlier.as_ref().map_or(Ok(()), |status| file.as_file().set_permissions(status.permissions()))?;
    if let Some((uid, gid)) =
        sudo_user().or(earlier.as_ref().map(|status: &Metadata| (status.uid(), status.gid())))
    {
        // Some file systems have no owners, and only root can give a file away.
        let _ = fchown(file.as_file(), Some(uid), Some(gid));
    }
    // A network file system reports a full disk only now.
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
