use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap_complete::{Generator, Shell};

/// Write the man pages and the shell completions, laid out as under /usr/local/share
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory, such as ~/.local/share
    directory: PathBuf,
}

pub(crate) fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    let create = |path: &str| {
        let directory = args.directory.join(path);
        fs::create_dir_all(&directory).map(|()| directory)
    };
    let mut write = || {
        clap_mangen::generate_to(command.clone(), create("man/man1")?)?;
        for (shell, path) in [
            (Shell::Bash, "bash-completion/completions"),
            (Shell::Zsh, "zsh/site-functions"),
            (Shell::Fish, "fish/vendor_completions.d"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "stallscope", &mut script);
            fs::write(create(path)?.join(shell.file_name("stallscope")), script)?;
        }
        std::io::Result::Ok(())
    };
    write()
        .with_context(|| format!("cannot write under {}", args.directory.display()))
        .map(|()| ExitCode::SUCCESS)
}
