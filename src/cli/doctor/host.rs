//! Atomic and pi: what each is set up to load.

use std::path::Path;

use super::Report;
use super::installation::{RUN_SETUP, is_current};
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::setup::companion::{self, Host};
use crate::setup::host::{Extension, has_pi};
use crate::setup::package::Package;
use crate::setup::record::{self, Found, Record};
use crate::setup::{Scope, fit, is_same_dir, plan_take_back, shims};

/// What setup has done in one agent directory.
struct Setup<'a> {
    paths: Paths,
    record: Option<Record>,
    package: &'a Package,
}

/// Returns whether Atomic's sessions should be on our client.
pub fn check(
    env: &Environment,
    extension_dir: Option<&Path>,
    package: &Package,
    report: &mut Report,
) -> bool {
    let paths = Paths::of(env);
    let setup = Setup {
        record: read_record(&paths, report),
        paths,
        package,
    };
    let mut is_switched = false;
    match Extension::find(extension_dir, env, package) {
        Ok(found) => {
            let extensions = setup.with_recorded(found);
            if extensions.is_empty() {
                report.fine("host", "No installed Atomic was found on PATH.");
            }
            for extension in &extensions {
                match setup.check_atomic(extension, report) {
                    Ok(loads_ours) => is_switched |= loads_ours,
                    Err(error) => {
                        report.problem("host", error, "Mend that, or run `intercom setup --undo`.")
                    }
                }
            }
        }
        Err(error) => report.problem("host", error, "Name the host's builtin/intercom directory."),
    }
    setup.check_companions(is_switched, report);
    check_pi(env, report);
    is_switched
}

fn read_record(paths: &Paths, report: &mut Report) -> Option<Record> {
    match Record::read(paths) {
        Ok(Found::Damaged(error)) => report.problem("setup", error, RUN_SETUP),
        Ok(found) => return found.intact(),
        Err(error) => report.problem("setup", error, "Mend that, and run `intercom setup`."),
    }
    None
}

impl Setup<'_> {
    fn has_switched_modules(&self) -> bool {
        let record = self.record.as_ref();
        record.is_some_and(|record| !record.extensions.is_empty())
    }

    fn with_recorded(&self, found: Option<Extension>) -> Vec<Extension> {
        let mut extensions = Vec::from_iter(found);
        let dirs = self.record.iter().flat_map(|record| &record.extensions);
        for recorded in dirs.filter_map(|dir| Extension::at(dir)) {
            if extensions.iter().all(|known| known.dir != recorded.dir) {
                extensions.push(recorded);
            }
        }
        extensions
    }

    /// Returns whether it loads our modules.
    fn check_atomic(&self, extension: &Extension, report: &mut Report) -> Result<bool, Error> {
        let host = format!("{} ({})", extension.title(), extension.dir.display());
        let fix = if extension.hides_built_copy {
            RUN_SETUP.into()
        } else {
            format!("Run `intercom setup --extension-dir {:?}`.", extension.dir)
        };
        let has_shims = shims::are_present(&extension.dir);
        let is_broker_only = self.record.is_some() && !self.has_switched_modules() && !has_shims;
        let scope = if is_broker_only {
            Scope::BrokerOnly
        } else {
            Scope::BrokerAndModules
        };
        let marker = self.paths.newer_host();

        if let Some(obstacle) = fit::obstacle(&self.paths, Some(extension), scope)? {
            let leftovers = plan_take_back(&self.paths, Some(extension))?;
            if !leftovers.changes().is_empty() {
                let problem = format!(
                    "{host} cannot be switched over, because {obstacle}. An earlier setup is still in place."
                );
                report.problem("host", problem, fix);
            } else if marker.exists() {
                let state = format!(
                    "{host} keeps its own client and broker, because {obstacle}. Our broker mirrors its sessions."
                );
                report.fine("host", state);
            } else {
                let state = format!(
                    "{host} is not set up. It cannot be switched over, because {obstacle}. After `intercom setup`, \
                     our broker leaves its socket alone and mirrors its sessions."
                );
                report.not_set_up("host", "Atomic", state);
            }
            return Ok(false);
        }

        if marker.exists() {
            let state = format!(
                "A newer host has been in this directory, so our broker leaves the host's socket alone. \
                 If that host is gone, `intercom setup` removes {}.",
                marker.display()
            );
            report.note("host", state);
        }
        if is_broker_only {
            let state = format!("{host} is set up to keep its own client, on our broker.");
            report.fine("host", state);
        } else if !has_shims && self.has_switched_modules() {
            // Some installers put each version in a directory of its own, so this need not be a recorded one.
            let problem =
                format!("{host} has lost its setup, as happens when the host is upgraded.");
            report.problem("host", problem, fix);
        } else if !has_shims {
            let state = format!("{host} is not set up. `intercom setup` switches it over.");
            report.not_set_up("host", "Atomic", state);
        } else if !is_current(|plan| shims::plan_write(extension, self.package.root()?, plan))? {
            let causes = "the host was upgraded, or the package has moved or changed";
            let problem = format!("{host} has a setup that is out of date: {causes}.");
            report.problem("host", problem, fix);
        } else {
            if extension.ignores_companion() {
                let problem = format!(
                    "{host} ignores the companion extension. A session connects only when its model uses intercom."
                );
                report.problem("host", problem, "Upgrade intercom-native.");
            } else {
                report.fine("host", format!("{host} is set up to load our modules."));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn check_companions(&self, is_switched: bool, report: &mut Report) {
        for host in Host::ALL {
            let file = companion::path(&self.paths, host);
            let is_needed = host == Host::Atomic && is_switched && self.has_switched_modules();
            if !is_needed && !file.exists() {
                continue;
            }
            let file = file.display();
            let root = self.package.root();
            if is_current(|plan| companion::plan_write(&self.paths, host, root?, plan)) == Ok(true)
            {
                report.fine("companion", format!("{file} loads this package."));
                continue;
            }
            let fix = match host {
                Host::Atomic => RUN_SETUP,
                Host::Pi => "Run `intercom setup --pi`.",
            };
            report.problem(
                "companion",
                format!("{file} is missing or out of date."),
                fix,
            );
        }
    }
}

fn check_pi(env: &Environment, report: &mut Report) {
    if !has_pi(env) {
        return;
    }
    let paths = Paths::new(env.pi_agent_dir());
    if !record::path(&paths).exists() && !paths.newer_host().exists() {
        let state = "pi is not set up. `intercom setup --pi` switches it over.";
        report.not_set_up("pi", "pi", state);
    } else if !is_same_dir(&paths.dir(), &Paths::of(env).dir()) {
        let state = format!(
            "pi is on a line of its own. `intercom doctor --agent-dir {:?}` checks that.",
            paths.agent_dir()
        );
        report.note("pi", state);
    }
}
