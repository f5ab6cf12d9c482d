//! `intercom setup`.

use std::path::PathBuf;

use serde_json::json;

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{say, write_json};
use crate::error::{Code, Error};
use crate::hosts::Host;
use crate::os::paths::Paths;
use crate::setup::host::Extension;
use crate::setup::package::Package;
use crate::setup::{Plan, Scope, plan_setup, plan_undo, plugins};

const NO_ATOMIC: &str = "No installed Atomic was found on PATH. Name its builtin/intercom directory with \
    --extension-dir DIR, or switch the broker alone with --broker-only.";
const NO_OTHER: &str =
    "Nor was Claude Code, Codex, Gemini CLI, opencode or pi: name one with --host.";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom setup --dry-run
  intercom setup --host claude --host codex")]
pub struct Args {
    /// Only this host, even if it is not found; can be repeated [default: every host that is found]
    #[arg(
        long = "host",
        value_name = "HOST",
        ignore_case = true,
        value_delimiter = ','
    )]
    hosts: Vec<Target>,
    /// Atomic's intercom extension to switch, instead of that of the `atomic` on PATH
    #[arg(long, value_name = "DIR")]
    extension_dir: Option<PathBuf>,
    /// Only point the config.json of Atomic or pi at our broker
    #[arg(long, conflicts_with = "undo")]
    broker_only: bool,
    /// The same as --host pi
    #[arg(long, conflicts_with = "extension_dir")]
    pi: bool,
    /// Print the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Restore what was there before setup
    #[arg(long)]
    undo: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Atomic,
    Pi,
}

impl Target {
    const ALL: [Self; 6] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::Opencode,
        Self::Atomic,
        Self::Pi,
    ];

    fn plugin_host(self) -> Option<Host> {
        match self {
            Self::Claude => Some(Host::Claude),
            Self::Codex => Some(Host::Codex),
            Self::Gemini => Some(Host::Gemini),
            Self::Opencode => Some(Host::Opencode),
            Self::Atomic | Self::Pi => None,
        }
    }
}

/// Each host is changed in full or not at all, and one that fails does not stop the others.
pub fn run(args: &Args, context: &Context) -> Outcome {
    let package = Package::locate(&context.env)?;
    let mut changes = Vec::new();
    let mut notes = Vec::new();
    let mut failures = Vec::new();
    let targets = targets(args, context, &package)?;
    for &target in &targets {
        match set_up(target, args, context, &package) {
            Ok(plan) if plan.changes().is_empty() => {}
            Ok(plan) => {
                changes.extend(plan.changes().iter().map(ToString::to_string));
                notes.extend(outlook(target, context).filter(|_| !args.undo && !args.pi));
            }
            Err(error) if targets.len() == 1 => return Err(error.into()),
            Err(error) => failures.push((target, error)),
        }
    }
    if context.is_json() {
        let mut report = json!({"changes": changes, "dryRun": args.dry_run});
        if !notes.is_empty() {
            report["notes"] = json!(notes);
        }
        write_json(&report)?;
    } else {
        for line in changes.iter().chain(&notes) {
            say(line)?;
        }
        if failures.is_empty() {
            say(conclusion(args, changes.is_empty()))?;
        }
    }
    let mut outcome = Ok(());
    for (target, error) in failures {
        let host = target
            .plugin_host()
            .map_or(format!("{target:?}"), |host| host.title().into());
        outcome = Err(Failure::after_output(
            error.code.error(format!("{host} is as it was. {error}")),
        ));
    }
    outcome
}

/// The hosts that the flags name, or else those that are there.
fn targets(args: &Args, context: &Context, package: &Package) -> Result<Vec<Target>, Error> {
    let mut named = args.hosts.clone();
    if args.pi {
        named.push(Target::Pi);
    }
    if args.extension_dir.is_some() || (args.broker_only && !named.contains(&Target::Pi)) {
        named.push(Target::Atomic);
    }
    let env = &context.env;
    let has_atomic = named.is_empty() && Extension::find(None, env, package)?.is_some();
    let is_wanted = |target: &Target| match target.plugin_host() {
        _ if !named.is_empty() => named.contains(target),
        Some(host) => args.undo || plugins::is_installed(host, env),
        None if *target == Target::Atomic => args.undo || has_atomic,
        None => {
            let has_pi = plugins::is_on_path("pi", env) && env.pi_agent_dir().is_dir();
            !context.has_agent_dir && (args.undo || has_pi)
        }
    };
    let targets: Vec<_> = Target::ALL.into_iter().filter(is_wanted).collect();
    if targets.is_empty() {
        return Err(Code::InvalidArgument.error(format!("{NO_ATOMIC} {NO_OTHER}")));
    }
    Ok(targets)
}

fn set_up(
    target: Target,
    args: &Args,
    context: &Context,
    package: &Package,
) -> Result<Plan, Error> {
    let mut plan = Plan::default();
    match target.plugin_host() {
        Some(host) if args.undo => plugins::plan_remove(host, &context.env, package, &mut plan)?,
        Some(host) => plugins::plan_write(host, &context.env, package, &mut plan)?,
        None if target == Target::Pi => plan = plan_pi(args, context, package)?,
        None => plan = plan_atomic(args, context, package)?,
    }
    if !args.dry_run {
        plan.apply()?;
    }
    Ok(plan)
}

fn plan_atomic(args: &Args, context: &Context, package: &Package) -> Result<Plan, Error> {
    let env = &context.env;
    let extension = Extension::find(args.extension_dir.as_deref(), env, package)?;
    if args.undo {
        plan_undo(env, extension.as_ref())
    } else if args.broker_only {
        plan_setup(env, package, extension.as_ref(), Scope::BrokerOnly)
    } else if extension.is_some() {
        plan_setup(env, package, extension.as_ref(), Scope::BrokerAndModules)
    } else {
        Err(Code::InvalidArgument.error(NO_ATOMIC))
    }
}

fn plan_pi(args: &Args, context: &Context, package: &Package) -> Result<Plan, Error> {
    let mut env = context.env.clone();
    if !context.has_agent_dir {
        env = env.with_agent_dir(&context.env.pi_agent_dir())?;
    }
    if args.undo {
        plan_undo(&env, None)
    } else if args.broker_only {
        plan_setup(&env, package, None, Scope::BrokerOnly)
    } else {
        plan_setup(&env, package, None, Scope::BrokerAndCompanion)
    }
}

fn outlook(target: Target, context: &Context) -> Option<String> {
    if let Some(host) = target.plugin_host() {
        return Some(format!("{}: {}", host.title(), plugins::outlook(host)));
    }
    let pi_dir = context.env.pi_agent_dir();
    let is_apart = !context.has_agent_dir && Paths::of(&context.env).agent_dir() != pi_dir;
    (target == Target::Pi && is_apart).then(|| {
        format!(
            "pi: Its sessions are on a line of their own. Commands and other hosts join that with --agent-dir {}",
            pi_dir.display()
        )
    })
}

fn conclusion(args: &Args, is_unchanged: bool) -> &'static str {
    match (is_unchanged, args.undo) {
        (true, true) => "Nothing to undo.",
        (true, false) => "Already set up. Nothing to change.",
        _ if args.dry_run => "Dry run: nothing was changed.",
        (false, true) => "Done. Restart your agents to switch them back.",
        (false, false) => {
            "Done. Restart your agents to switch them over. `intercom setup --undo` goes back."
        }
    }
}
