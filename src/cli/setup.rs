//! `intercom setup`.

use std::path::PathBuf;

use serde_json::json;

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{say, write_json};
use crate::error::{Code, Error};
use crate::hosts::Host;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::setup::host::{Extension, has_pi};
use crate::setup::package::Package;
use crate::setup::{
    Plan, Scope, as_hosts_see, fit, is_same_dir, plan_mirror, plan_setup, plan_undo, plugins,
};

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

    fn title(self) -> &'static str {
        match self.plugin_host() {
            Some(host) => host.title(),
            None if self == Self::Pi => "pi",
            None => "Atomic",
        }
    }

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

/// What setup does for one host.
#[derive(Default)]
struct Step {
    plan: Plan,
    /// Why the host is left to its own broker, if it is.
    obstacle: Option<String>,
}

/// Each host is changed in full or not at all, and one that fails does not stop the others.
pub fn run(args: &Args, context: &Context) -> Outcome {
    let package = Package::locate(&context.env)?;
    let mut changes = Vec::new();
    let mut notes = Vec::new();
    let mut failures = Vec::new();
    let mut switches_any = false;
    let targets = targets(args, context, &package)?;
    for &target in &targets {
        match set_up(target, args, context, &package) {
            Ok(Step { plan, obstacle }) => {
                changes.extend(plan.changes().iter().map(ToString::to_string));
                if let Some(obstacle) = obstacle {
                    notes.push(format!(
                        "{}: It keeps its own client and broker, because {obstacle}. Our broker mirrors the \
                         sessions both ways, so its agents and ours still reach each other.",
 target.title()
                    ));
                } else if !plan.changes().is_empty() {
                    switches_any = true;
                    notes.extend(outlook(target, context).filter(|_| !args.undo && !args.pi));
                }
                notes.extend(ignored_variable(target, context).filter(|_| !args.undo));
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
            say(conclusion(args, changes.is_empty(), switches_any))?;
        }
    }
    let mut outcome = Ok(());
    for (target, error) in failures {
        let host = target.title();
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
        None => !context.has_agent_dir && (args.undo || has_pi(env)),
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
) -> Result<Step, Error> {
    let mut step = Step::default();
    let env = &context.env;
    match target.plugin_host() {
        Some(host) if args.undo => plugins::plan_remove(host, env, package, &mut step.plan)?,
        Some(host) => plugins::plan_write(host, env, package, &mut step.plan)?,
        None => step = plan_extension_host(target, args, context, package)?,
    }
    if !args.dry_run {
        step.plan.apply()?;
    }
    Ok(step)
}

/// Plans for Atomic or pi.
fn plan_extension_host(
    target: Target,
    args: &Args,
    context: &Context,
    package: &Package,
) -> Result<Step, Error> {
    let env = environment_of(target, context)?;
    let paths = Paths::of(&env);
    // In a directory that pi shares with Atomic, there is one socket and one config.json for both.
    let atomic_dir = Paths::of(&as_hosts_see(&context.env)).dir();
    let atomic = if is_same_dir(&paths.dir(), &atomic_dir) {
        Extension::find(args.extension_dir.as_deref(), &env, package)?
    } else {
        None
    };
    let own = atomic.as_ref().filter(|_| target == Target::Atomic);
    if args.undo {
        let plan = plan_undo(&env, own)?;
        return Ok(Step {
            plan,
            obstacle: None,
        });
    }
    let scope = match target {
        _ if args.broker_only => Scope::BrokerOnly,
        Target::Pi => Scope::BrokerAndCompanion,
        _ if own.is_some() => Scope::BrokerAndModules,
        _ => return Err(Code::InvalidArgument.error(NO_ATOMIC)),
    };
    let mut obstacle = fit::obstacle(&paths, atomic.as_ref(), scope)?;
    if target == Target::Pi && atomic.is_some() {
        obstacle = obstacle.map(|_| "it shares its directory with an Atomic that does".into());
    }
    let plan = match &obstacle {
        Some(obstacle) => plan_mirror(&env, atomic.as_ref(), obstacle)?,
        None => plan_setup(&env, package, own, scope)?,
    };
    Ok(Step { plan, obstacle })
}

/// The environment that names the directory of Atomic or pi.
fn environment_of(target: Target, context: &Context) -> Result<Environment, Error> {
    let env = as_hosts_see(&context.env);
    if target == Target::Pi && !context.has_agent_dir {
        return env.with_agent_dir(&context.env.pi_agent_dir());
    }
    Ok(env)
}

/// Says so if `INTERCOM_DIR` names another directory than the one that Atomic or pi uses.
fn ignored_variable(target: Target, context: &Context) -> Option<String> {
    let named = context.env.named_intercom_dir()?;
    let used = Paths::of(&environment_of(target, context).ok()?).dir();
    (target.plugin_host().is_none() && !is_same_dir(&named, &used)).then(|| {
        format!(
            "{}: It does not know INTERCOM_DIR, and uses {}. Make that a symlink to {}, or name it in the variable.",
            target.title(),
            used.display(),
            named.display()
        )
    })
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

fn conclusion(args: &Args, is_unchanged: bool, switches_any: bool) -> &'static str {
    match (is_unchanged, args.undo) {
        (true, true) => "Nothing to undo.",
        (true, false) => "Already set up. Nothing to change.",
        _ if args.dry_run => "Dry run: nothing was changed.",
        (false, true) => "Done. Restart your agents to switch them back.",
        (false, false) if !switches_any => {
            "Done. Restart any agents that an earlier setup had switched over."
        }
        (false, false) => {
            "Done. Restart your agents to switch them over. `intercom setup --undo` goes back."
        }
    }
}
