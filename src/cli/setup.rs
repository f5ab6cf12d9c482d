//! `intercom setup`.

use std::path::PathBuf;

use serde_json::json;

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::terminal::{say, write_json};
use crate::error::Code;
use crate::setup::host::Extension;
use crate::setup::package::Package;
use crate::setup::{Scope, plan_setup, plan_undo};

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
    /// Set up pi and pi-intercom, instead of Atomic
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
    let mut env = context.env.clone();
    if args.pi && !context.has_agent_dir {
        env = env.with_agent_dir(&context.env.pi_agent_dir())?;
    }
    let env = &env;
    let package = Package::locate(env)?;
    let extension = if args.pi {
        None
    } else {
        Extension::find(args.extension_dir.as_deref(), env, &package)?
    };
    let plan = if args.undo {
        plan_undo(env, extension.as_ref())?
    } else if args.broker_only {
        plan_setup(env, &package, extension.as_ref(), Scope::BrokerOnly)?
    } else if args.pi {
        plan_setup(env, &package, None, Scope::BrokerAndCompanion)?
    } else if extension.is_some() {
        plan_setup(env, &package, extension.as_ref(), Scope::BrokerAndModules)?
    } else {
        return Err(Code::InvalidArgument.error(NO_HOST).into());
    };
    if !args.dry_run {
        plan.apply()?;
    }
    if context.is_json() {
        let changes: Vec<_> = plan.changes().iter().map(ToString::to_string).collect();
        return write_json(&json!({"changes": changes, "dryRun": args.dry_run}));
    }
    for change in plan.changes() {
        say(change)?;
    }
    say(if plan.changes().is_empty() {
        if args.undo {
            "Nothing to undo."
        } else {
            "Already set up. Nothing to change."
        }
    } else if args.dry_run {
        "Dry run: nothing was changed."
    } else if args.undo {
        "Done. Restart your agents to switch them back."
    } else {
        "Done. Restart your agents to switch them over. `intercom setup --undo` goes back."
    })
}
