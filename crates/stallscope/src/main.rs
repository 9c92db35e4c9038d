//! stallscope: a Linux profiler that attaches to a running program and says why it is slow.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod console;
mod destination;
mod output;
mod stopwatch;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{diff, doctor, export, hud, list, manual, record, report, sched, script, serve, stat, top};

/// Attach to a running program and say why it is slow.
#[derive(Parser)]
#[command(name = "stallscope", version, after_help = "Start with `stallscope record -p PID --report`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Report(report::Args),
    Script(script::Args),
    Diff(diff::Args),
    Export(export::Args),
    Stat(stat::Args),
    Sched(sched::Args),
    Top(top::Args),
    Hud(hud::Args),
    Serve(serve::Args),
    List(list::Args),
    Doctor(doctor::Args),
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Record(args) => record::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Script(args) => script::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Stat(args) => stat::run(&args),
        Command::Sched(args) => sched::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Hud(args) => hud::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::List(args) => list::run(&args),
        Command::Manual(args) => manual::run(&args, Cli::command()),
        Command::Doctor(args) => doctor::run(&args),
    };
    result.unwrap_or_else(|error| fail(&error))
}

/// Reports `error`, and gives the exit status for it.
fn fail(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    terminal::error(&terminal::with_causes(error));
    if error.is::<args::UsageError>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}
