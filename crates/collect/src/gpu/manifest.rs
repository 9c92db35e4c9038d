//! Having the Vulkan loader put our layer into a command.
//!
//! The layer is an implicit one. So it lies above those that the program or its user enables, and a loader that no longer
//! finds it says nothing. Its manifest must have a name that ends in `.json`, which an anonymous file cannot, so that is in a
//! temporary folder. Programs reach the folder through `/proc`: once it is gone, another user could make one of its name.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::preload::{SharedFile, inherited};

/// Below a folder of `XDG_CONFIG_DIRS`.
const IMPLICIT_LAYERS: &str = "vulkan/implicit_layer.d";

/// Keep it for as long as the command may start other programs.
pub(super) struct Manifest {
    folder: SharedFile,
    /// Removes the folder once its input is closed, which happens even if we are killed.
    remover: Child,
    _library: SharedFile,
}

impl Manifest {
    pub(super) fn new(library: &[u8]) -> io::Result<Self> {
        let library = SharedFile::layer("vulkan", library)?;
        // Whoever can write there can put code into the command, so the umask must not decide.
        let private = fs::Permissions::from_mode(0o700);
        let temporary =
            tempfile::Builder::new().prefix("stallscope-vulkan-").permissions(private).tempdir()?;
        let (path, layers) = (&library.path, temporary.path().join(IMPLICIT_LAYERS));
        fs::create_dir_all(&layers)?;
        let manifest = format!(
            r#"{{"file_format_version": "1.1.2", "layer": {{
                "name": "VK_LAYER_STALLSCOPE_frames", "description": "Frames, submits and passes for stallscope",
                "type": "GLOBAL", "library_path": "{path}", "library_arch": "64",
                "api_version": "1.4.0", "implementation_version": "1",
                "disable_environment": {{"STALLSCOPE_NO_VULKAN": "1"}}
            }}}}"#
        );
        fs::write(layers.join("stallscope.json"), manifest)?;
        let folder = SharedFile::new(File::open(temporary.path())?)?;
        let remover = Command::new("/bin/sh")
            .args(["-c", r#"trap '' HUP INT TERM; read -r _; command -p rm -r -- "$0""#])
            .arg(temporary.path())
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let _ = temporary.keep();
        Ok(Self { folder, remover, _library: library })
    }

    /// Every loader reads the first variable, unless it knows the second and that is set.
    pub(super) fn add_to(&self, command: &mut Command) {
        let path = &self.folder.path;
        let mut folders =
            inherited(command, "XDG_CONFIG_DIRS").filter(|it| !it.is_empty()).unwrap_or("/etc/xdg".into());
        folders.push(format!(":{path}"));
        command.env("XDG_CONFIG_DIRS", folders);
        if let Some(mut only) = inherited(command, "VK_IMPLICIT_LAYER_PATH") {
            only.push(format!(":{path}/{IMPLICIT_LAYERS}"));
            command.env("VK_IMPLICIT_LAYER_PATH", only);
        }
    }
}

impl Drop for Manifest {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.remover.wait();
    }
}
