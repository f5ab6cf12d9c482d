//! The `intercom` executable: one module per command.

mod broker;
mod doctor;
mod setup;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::system::environment::Environment;
use crate::system::spawn::DEFAULT_COMMAND;

/// The line over which coding agents find, message and ask each other.
#[derive(Parser)]
#[command(name = "intercom", bin_name = "intercom", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Switch an installed Atomic over to intercom-native, or back
    Setup(setup::Args),
    /// Say what is in use and what is wrong, with the fix
    Doctor(doctor::Args),
    /// Run the broker in the foreground
    Broker(broker::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    let command = if is_extension_launch(args.get(1..).unwrap_or_default()) {
        Command::Broker(broker::Args::default())
    } else {
        Cli::parse_from(args).command
    };
    let env = Environment::current();
    let outcome = match command {
        Command::Setup(args) => setup::run(&args, &env),
        Command::Doctor(args) => Ok(doctor::run(&args, &env)),
        Command::Broker(args) => Ok(broker::run(&args, &env)),
    };
    outcome.unwrap_or_else(|error| {
        terminal::complain(&error);
        ExitCode::FAILURE
    })
}

/// The extension runs its `brokerCommand` with its `brokerArgs`, the default ones unless they are set, and then
/// the path of its own broker script.
fn is_extension_launch(args: &[OsString]) -> bool {
    match args {
        [script] => std::path::Path::new(script).ends_with("broker.ts"),
        _ => args.get(..2).is_some_and(|first| *first == DEFAULT_COMMAND[1..]),
    }
}
