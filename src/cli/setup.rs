//! `intercom setup`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::terminal::say;
use crate::error::{Code, Error};
use crate::system::adoption::host::Extension;
use crate::system::adoption::package::Package;
use crate::system::adoption::{plan_setup, plan_undo};
use crate::system::environment::Environment;

const NO_HOST: &str = "No installed Atomic was found on PATH. Name its builtin/intercom directory with \
    --extension-dir DIR, or switch the broker alone with --broker-only.";

#[derive(clap::Args)]
pub struct Args {
    /// The intercom extension to switch, instead of that of the `atomic` on PATH
    #[arg(long, value_name = "DIR")]
    extension_dir: Option<PathBuf>,
    /// Only point config.json at our broker
    #[arg(long, conflicts_with = "undo")]
    broker_only: bool,
    /// Print the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Restore what was there before setup
    #[arg(long)]
    undo: bool,
}

pub fn run(args: &Args, env: &Environment) -> Result<ExitCode, Error> {
    let package = Package::locate(env)?;
    let extension = Extension::find(args.extension_dir.as_deref(), env, &package)?;
    let plan = match extension {
        _ if args.undo => plan_undo(env, extension.as_ref())?,
        None if !args.broker_only => return Err(Code::InvalidArgument.error(NO_HOST)),
        _ => plan_setup(env, &package, extension.as_ref(), args.broker_only)?,
    };
    if !args.dry_run {
        plan.apply()?;
    }
    plan.changes().iter().for_each(say);
    say(match (plan.changes().is_empty(), args.dry_run, args.undo) {
        (true, _, false) => "Already set up. Nothing to change.",
        (true, _, true) => "Nothing to undo.",
        (false, true, _) => "Dry run: nothing was changed.",
        (false, false, false) => "Done. Restart your agents to switch them over. `intercom setup --undo` goes back.",
        (false, false, true) => "Done. Restart your agents to switch them back.",
    });
    Ok(ExitCode::SUCCESS)
}
