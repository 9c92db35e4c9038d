//! The lines of `/proc/PID/maps`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stallscope_types::{Address, FileOffset};

/// A path without the mark that the kernel appends once its file has been removed.
pub fn without_deleted(path: &(impl AsRef<OsStr> + ?Sized)) -> &Path {
    let path = path.as_ref().as_bytes();
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).as_ref()
}

/// The device and inode of a mapped file, as the kernel reports them for mappings.
///
/// On overlayfs and btrfs this is not what `stat` reports for the same file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileKey {
    /// The device's major number.
    pub major: u32,
    /// The device's minor number.
    pub minor: u32,
    /// The inode; zero for memory that no file backs.
    pub inode: u64,
}

/// One mapping of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapsEntry {
    /// Its first address.
    pub start: Address,
    /// The address after its last.
    pub end: Address,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether it can be written.
    pub writable: bool,
    /// Whether other processes that map the same thing see its writes.
    pub shared: bool,
    /// Where in the file it starts.
    pub offset: FileOffset,
    /// The file behind it.
    pub file: FileKey,
    /// The path inside the process's mount namespace, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
}

pub(crate) fn parse(maps: &[u8]) -> Vec<MapsEntry> {
    maps.split(|byte| *byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MapsEntry> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || std::str::from_utf8(fields.next()?).ok();
    let (start, end) = next()?.split_once('-')?;
    let [executable, writable, shared] =
        next().map(|rights| ['x', 'w', 's'].map(|right| rights.contains(right)))?;
    let offset = FileOffset(hex(next()?)?);
    let (major, minor) = next()?.split_once(':')?;
    let file = FileKey { major: hex(major)? as u32, minor: hex(minor)? as u32, inode: next()?.parse().ok()? };
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(MapsEntry {
        start: Address(hex(start)?),
        end: Address(hex(end)?),
        executable,
        writable,
        shared,
        offset,
        file,
        path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_their_bytes() {
        let entries = parse(
            b"00401000-00402000 r-xp 00001000 fe:10 77     /srv/my app/\xff (deleted)\n\
              7f00-8f00 rw-p 00000000 00:00 0 \n",
        );
        assert_eq!(entries[0].path.as_os_str().as_bytes(), b"/srv/my app/\xff (deleted)");
        assert_eq!(entries[0].file, FileKey { major: 0xfe, minor: 0x10, inode: 77 });
        assert_eq!((entries[0].executable, entries[0].offset), (true, FileOffset(0x1000)));
        assert_eq!((entries[1].executable, entries[1].path.as_os_str().len()), (false, 0));
    }
}
