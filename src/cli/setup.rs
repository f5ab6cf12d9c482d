//! `intercom setup`.

use serde_json::json;
use std::path::PathBuf;

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::terminal::{say, write_json};
use crate::error::Code;
use crate::setup::host::Extension;
use crate::setup::package::Package;
use crate::setup::{plan_setup, plan_undo};

const NO_HOST: &str = "No installed Atomic was found on PATH. Name its builtin/intercom directory with \
    --extension-dir DIR, or switch the broker alone with --broker-only.";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  intercom setup --dry-run\n  intercom setup --pi")]
pub struct Args {
    /// The intercom extension to switch, instead of that of the `atomic` on PATH
    #[arg(long, value_name = "DIR")]
    extension_dir: Option<PathBuf>,
    /// Only point config.json at our broker
    #[arg(long, conflicts_with = "undo")]
    broker_only: bool,
    /// Point pi-intercom at our broker, instead of Atomic
    #[arg(long, conflicts_with = "extension_dir")]
    pi: bool,
    /// Print the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Restore what was there before setup
    #[arg(long)]
    undo: bool,
}

pub fn run(args: &Args, context: &Context) -> Outcome {
    let env = context.env.clone();
    let env = &if args.pi && !context.has_agent_dir {
        env.with_agent_dir(&context.env.pi_agent_dir())?
    } else {
        env
    };
    let package = Package::locate(env)?;
    let extension = if args.pi {
        None
    } else {
        Extension::find(args.extension_dir.as_deref(), env, &package)?
    };
    let plan = match extension {
        _ if args.undo => plan_undo(env, extension.as_ref())?,
        None if !args.broker_only && !args.pi => {
            return Err(Code::InvalidArgument.error(NO_HOST).into());
        }
        _ => plan_setup(env, &package, extension.as_ref(), args.broker_only)?,
    };
    if !args.dry_run {
        plan.apply()?;
    }
    if context.json {
        let changes: Vec<_> = plan.changes().iter().map(ToString::to_string).collect();
        return write_json(&json!({"changes": changes, "dryRun": args.dry_run}));
    }
    plan.changes().iter().try_for_each(say)?;
    say(match (plan.changes().is_empty(), args.dry_run, args.undo) {
        (true, _, false) => "Already set up. Nothing to change.",
        (true, _, true) => "Nothing to undo.",
        (false, true, _) => "Dry run: nothing was changed.",
        (false, false, false) => {
            "Done. Restart your agents to switch them over. `intercom setup --undo` goes back."
        }
        (false, false, true) => "Done. Restart your agents to switch them back.",
    })
}
