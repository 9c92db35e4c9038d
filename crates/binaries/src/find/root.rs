//! Opening files at paths that somebody else controls.
//!
//! We may run as root, and the paths come from the target. So a path is resolved inside the
//! target's root, nothing but a regular file is ever opened, and a file that the target merely
//! points to is opened with the rights of the target's user.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use stallscope_types::Owner;

const OVERRIDES: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::DAC_READ_SEARCH);

/// A view of the file system. The default is our own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Root {
    directory: Option<(Arc<OwnedFd>, PathBuf)>,
    /// Whose rights apply, if not ours.
    pub(crate) owner: Option<Owner>,
}

impl Root {
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let directory =
            rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { directory: Some((Arc::new(directory), path.to_owned())), owner: None })
    }

    /// The view of the process whose directory in `/proc` is `process`.
    pub(crate) fn of_process(process: &Path) -> io::Result<Self> {
        let view = |process: &Path| {
            Ok::<_, io::Error>((process.join("ns/mnt").read_link()?, process.join("root").read_link()?))
        };
        let same_as_ours = view(process)? == view(Path::new("/proc/self"))?;
        let root = if same_as_ours { Self::default() } else { Self::at(&process.join("root"))? };
        let status = process.metadata()?;
        Ok(Self { owner: Some(Owner { uid: status.uid(), gid: status.gid() }), ..root })
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.directory.is_none()
    }

    /// The same view with our own rights, for a file that is checked to be one the target has mapped.
    pub(crate) fn with_our_rights(&self) -> Self {
        Self { directory: self.directory.clone(), owner: None }
    }

    /// How `path` is reached from outside.
    pub(crate) fn show(&self, path: &Path) -> PathBuf {
        match &self.directory {
            Some((_, root)) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, OFlags::empty())
    }

    /// Like [`open`](Self::open), but refuses a symbolic link or a hard link.
    pub(crate) fn open_refusing_links(&self, path: &Path) -> io::Result<File> {
        let file = self.open_with(path, OFlags::NOFOLLOW)?;
        if file.metadata()?.nlink() > 1 {
            Err(io::Error::other("a hard link, which is not followed"))
        } else {
            Ok(file)
        }
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let other_user =
            self.owner.filter(|owner| ![0, rustix::process::geteuid().as_raw()].contains(&owner.uid));
        // Opening a FIFO blocks and opening a device acts on it, so first look without opening.
        let handle = {
            let _credentials = other_user.map(FsCredentials::assume).transpose()?;
            self.resolve(path, flags | OFlags::PATH)?
        };
        let status = rustix::fs::fstat(&handle)?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => {}
            FileType::Symlink => return Err(io::Error::other("a symbolic link, which is not followed")),
            _ => return Err(io::Error::other("not a regular file")),
        }
        let may_read = |owner: Owner| {
            status.st_uid == owner.uid
                || status.st_mode & (if status.st_gid == owner.gid { 0o040 } else { 0o004 }) != 0
        };
        if !other_user.is_none_or(may_read) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the profiled process's user may not read it",
            ));
        }
        File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Ok(self.resolve(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
            }
            _ => Err(error),
        })
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::empty());
        let Some((root, _)) = &self.directory else { return rustix::fs::openat(CWD, path, flags, mode) };
        match rustix::fs::openat2(root.as_fd(), path, flags, mode, ResolveFlags::IN_ROOT) {
            // Before Linux 5.6 a link cannot be kept inside the root, so none is followed at the end.
            Err(Errno::NOSYS | Errno::PERM) => rustix::fs::openat(
                root.as_fd(),
                path.strip_prefix("/").unwrap_or(path),
                flags | OFlags::NOFOLLOW,
                mode,
            ),
            result => result,
        }
    }
}

/// Opens the regular file at `path` with the rights of `owner`, and gives its path without links. With a
/// `directory`, that is entered with our own rights, and neither `path` nor a link can leave it.
pub fn open_as(owner: Option<Owner>, directory: Option<&Path>, path: &Path) -> io::Result<(File, PathBuf)> {
    let file = Root { owner, ..directory.map(Root::at).transpose()?.unwrap_or_default() }.open(path)?;
    let resolved = Path::new("/proc/self/fd").join(file.as_raw_fd().to_string()).read_link()?;
    Ok((file, resolved))
}

/// While this exists, the calling thread has another user's fsuid and fsgid. If it may not change those, it keeps
/// its own, and only drops the capabilities that bypass permission checks.
struct FsCredentials(Owner, CapabilitySets);

impl FsCredentials {
    fn assume(owner: Owner) -> Result<Self, Errno> {
        let own = capabilities(None)?;
        let credentials = Self(Self::switch(owner), own);
        credentials.set_effective(own.effective - OVERRIDES).map(|()| credentials)
    }

    /// Changing the user has done this already, unless that was not allowed.
    fn set_effective(&self, effective: CapabilitySet) -> Result<(), Errno> {
        let differs = (capabilities(None)?.effective ^ effective).intersects(OVERRIDES);
        if differs { set_capabilities(None, CapabilitySets { effective, ..self.1 }) } else { Ok(()) }
    }

    fn switch(owner: Owner) -> Owner {
        // SAFETY: both calls take and return plain numbers, and affect only the calling thread.
        let (gid, uid) = unsafe { (libc::setfsgid(owner.gid), libc::setfsuid(owner.uid)) };
        Owner { uid: uid.cast_unsigned(), gid: gid.cast_unsigned() }
    }
}

impl Drop for FsCredentials {
    fn drop(&mut self) {
        Self::switch(self.0);
        // Without them, a later file is reported as unreadable.
        let _ = self.set_effective(self.1.effective);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root_and_only_regular_files_open() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        std::fs::create_dir(&inside).unwrap();
        std::fs::write(outside.path().join("secret"), "outside").unwrap();
        std::fs::write(inside.join("secret"), "inside").unwrap();
        symlink("../secret", inside.join("link")).unwrap();
        rustix::fs::mknodat(CWD, inside.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        let root = Root::at(&inside).unwrap();
        assert_eq!(io::read_to_string(root.open(Path::new("/link")).unwrap()).unwrap(), "inside");
        assert!(
            root.open_refusing_links(Path::new("/link")).unwrap_err().to_string().contains("symbolic link")
        );
        assert_eq!(root.open(Path::new("/fifo")).unwrap_err().to_string(), "not a regular file");
    }

    #[test]
    #[expect(clippy::print_stderr, reason = "a skipped test says why")]
    fn a_closed_directory_stays_closed_also_when_we_cannot_change_our_user() {
        let all = capabilities(None).unwrap();
        if !all.effective.contains(OVERRIDES | CapabilitySet::CHOWN) {
            return eprintln!("skipped: it needs root");
        }
        let closed = tempfile::tempdir().unwrap();
        let secret = closed.path().join("secret");
        std::fs::write(&secret, "").unwrap();
        std::os::unix::fs::chown(closed.path(), Some(12), None).unwrap();
        rustix::fs::chmod(closed.path(), Mode::RWXU).unwrap();
        let root = Root { directory: None, owner: Some(Owner { uid: 34, gid: 34 }) };
        for effective in [all.effective, CapabilitySet::DAC_READ_SEARCH] {
            set_capabilities(None, CapabilitySets { effective, ..all }).unwrap();
            assert_eq!(root.open(&secret).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
            root.with_our_rights().open(&secret).unwrap();
        }
        set_capabilities(None, all).unwrap();
    }
}
