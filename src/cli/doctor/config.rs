//! config.json.

use std::path::Path;

use super::Report;
use super::installation::{RUN_SETUP, is_current};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::setup::package::Package;
use crate::setup::{as_hosts_see, launcher, record};

/// Checks the file that Atomic reads and, if `INTERCOM_DIR` makes that another, the one that our broker reads.
pub fn check(env: &Environment, package: &Package, report: &mut Report) {
    let hosts_env = as_hosts_see(env);
    let hosts_file = Config::path_in_force(&hosts_env);
    if let Some(config) = check_keys(&hosts_file, report) {
        check_command(&config, &hosts_env, package, report);
    }
    let own_file = Config::path_in_force(env);
    if own_file != hosts_file {
        check_keys(&own_file, report);
    }
}

fn check_keys(path: &Path, report: &mut Report) -> Option<Config> {
    let config = match Config::read(path) {
        Ok(config) => config,
        Err(error) => {
            let fix = "Correct the file. Until then none of its settings apply.";
            report.problem("config", error, fix);
            return None;
        }
    };
    let file = path.display();
    if !config.is_plain() {
        let problem = format!(
            "{file} is blank or starts with a byte-order mark, so the extension ignores it."
        );
        let fix = "Save it as plain UTF-8, as `intercom setup` does.";
        report.problem("config", problem, fix);
    }
    for problem in config.extension_problems() {
        let fix = "Correct the value. Until then the extension ignores the whole file.";
        report.problem("config", problem, fix);
    }
    for problem in config.wrong_settings() {
        let fix = "Correct the value. Until then its default applies.";
        report.problem("config", problem, fix);
    }
    for (key, meant) in config.unknown_keys() {
        match meant {
            Some(meant) => report.problem(
                "config",
                format!("{file} has the key {key:?}, which nothing reads."),
                format!("Rename it to {meant:?}."),
            ),
            // It may be a later host's.
            None => report.note(
                "config",
                format!("{file} has the key {key:?}, which this release does not know."),
            ),
        }
    }
    Some(config)
}

fn check_command(config: &Config, env: &Environment, package: &Package, report: &mut Report) {
    let file = config.path.display();
    let own = Paths::of(env);
    let is_inherited = config.path != own.config();
    let is_left_to_host = own.newer_host().exists();
    match config.broker_command() {
        Some(command) if launcher::is_named_by(command) => {
            let (paths, fix) = if is_inherited {
                let paths = Paths::new(env.home().join(".pi/agent"));
                (paths, "Run `intercom setup --pi`.")
            } else {
                (own, RUN_SETUP)
            };
            let is_this_one = Path::new(command) == launcher::path(&paths);
            if is_this_one
                && is_current(|plan| launcher::plan_write(&paths, package, plan)) == Ok(true)
            {
                let broker = if is_left_to_host {
                    "the host's own broker, through our script"
                } else {
                    "our broker"
                };
                report.fine("config", format!("{file} starts {broker}."));
            } else {
                let problem = format!(
                    "{command} is missing, out of date or runs another copy of the broker."
                );
                report.problem("config", problem, fix);
            }
        }
        Some(command) if config.missing_broker_command().is_some() => report.problem(
            "config",
            format!("{file} names a brokerCommand that does not exist: {command}"),
            "Correct it, or remove brokerCommand and brokerArgs.",
        ),
        Some(command) => report.fine(
            "config",
            format!("{file} starts the broker with {command}."),
        ),
        None if record::path(&own).exists() => {
            report.problem(
                "config",
                format!("{file} no longer names our broker."),
                RUN_SETUP,
            );
        }
        None => report.fine(
            "config",
            format!("{file} names no brokerCommand, so each host starts its default broker."),
        ),
    }
}
