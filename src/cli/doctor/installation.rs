//! The package, the host, and config.json.

use std::path::Path;
use std::process::Command;

use super::Report;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::setup::companion::{self, Host};
use crate::setup::host::Extension;
use crate::setup::package::Package;
use crate::setup::record::Record;
use crate::setup::{Plan, launcher, shims};

const RUN_SETUP: &str = "Run `intercom setup`.";
const REINSTALL: &str = "Run `npm install -g intercom-native` and `intercom setup`.";

pub fn check(env: &Environment, extension_dir: Option<&Path>, report: &mut Report) {
    let package = match Package::locate(env) {
        Ok(package) => package,
        Err(error) => return report.problem("package", error, REINSTALL),
    };
    report.fine(
        "package",
        format!(
            "intercom-native {} ({})",
            env!("CARGO_PKG_VERSION"),
            package.executable.display()
        ),
    );
    if let Ok(root) = package.root()
        && let Some(complaint) = load_failure(root)
    {
        report.problem(
            "package",
            format!("The addon does not load: {complaint}"),
            REINSTALL,
        );
    }
    let record = Record::read(&Paths::of(env)).unwrap_or_else(|error| {
        report.problem("setup", error, "Do as that says.");
        None
    });
    match Extension::find(extension_dir, env, &package) {
        Ok(extension) => check_hosts(extension, record.as_ref(), &package, report),
        Err(error) => report.problem("host", error, "Name the host's builtin/intercom directory."),
    }
    super::plugins::check(env, &package, report);
    check_companions(&Paths::of(env), record.as_ref(), &package, report);
    match Config::read(&Config::path_in_force(env)) {
        Ok(config) => check_config(&config, env, record.as_ref(), &package, report),
        Err(error) => report.problem(
            "config",
            error,
            "Correct the file. Until then none of its settings apply.",
        ),
    }
}

/// What Node says when it cannot load the package. Without Node, nothing can be told.
fn load_failure(root: &Path) -> Option<String> {
    let script = "try { require(process.argv[1]) } catch (error) { console.log(error.message) }";
    let output = Command::new("node")
        .args(["-e", script])
        .arg(root.join("index.js"))
        .output()
        .ok()?;
    let complaint = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if complaint.is_empty() {
        None
    } else {
        Some(complaint)
    }
}

fn check_hosts(
    found: Option<Extension>,
    record: Option<&Record>,
    package: &Package,
    report: &mut Report,
) {
    let recorded: Vec<_> = match record {
        Some(record) => record.extensions.iter().collect(),
        None => Vec::new(),
    };
    let mut extensions = Vec::new();
    if let Some(found) = &found {
        extensions.push(found.clone());
    }
    for &dir in &recorded {
        let is_found = found.as_ref().is_some_and(|found| found.dir == *dir);
        if !is_found && let Some(extension) = Extension::at(dir) {
            extensions.push(extension);
        }
    }
    if extensions.is_empty() {
        report.fine("host", "No installed Atomic was found on PATH.");
    }
    for extension in extensions {
        let host = format!(
            "Atomic {} ({})",
            extension.version().unwrap_or_default(),
            extension.dir.display()
        );
        let fix = format!("Run `intercom setup --extension-dir {:?}`.", extension.dir);
        if shims::are_present(&extension.dir) {
            match is_current(|plan| shims::plan_write(&extension, package.root()?, plan)) {
                Ok(true) if extension.ignores_companion() => report.problem(
                    "host",
                    format!("{host} runs on our modules, but ignores the companion extension. A session connects only when its model uses intercom."),
                    "Upgrade intercom-native.",
                ),
                Ok(true) => report.fine("host", format!("{host} runs on our modules.")),
                Ok(false) => {
                    let causes = "the host was upgraded, or the package has moved or changed";
                    report.problem(
                        "host",
                        format!("{host} has a setup that is out of date: {causes}."),
                        fix,
                    );
                }
                Err(error) => report.problem(
                    "host",
                    error,
                    "Upgrade intercom-native, or run `intercom setup --undo`.",
                ),
            }
        } else if !recorded.is_empty() {
            // Some installers put each version in a directory of its own, so this need not be a recorded one.
            report.problem(
                "host",
                format!("{host} has lost its setup, as happens when the host is upgraded."),
                fix,
            );
        } else {
            report.fine(
                "host",
                format!("{host} runs on its own modules. `intercom setup` switches it over."),
            );
        }
    }
}

fn check_companions(
    paths: &Paths,
    record: Option<&Record>,
    package: &Package,
    report: &mut Report,
) {
    let has_switched_atomic = record.is_some_and(|record| !record.extensions.is_empty());
    for host in Host::ALL {
        let file = companion::path(paths, host);
        let is_needed = host == Host::Atomic && has_switched_atomic;
        if !is_needed && !file.exists() {
            continue;
        }
        let file = file.display();
        if is_current(|plan| companion::plan_write(paths, host, package.root()?, plan)) == Ok(true)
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

fn check_config(
    config: &Config,
    env: &Environment,
    record: Option<&Record>,
    package: &Package,
    report: &mut Report,
) {
    let file = config.path.display();
    if !config.is_plain() {
        let problem = format!(
            "{file} is blank or starts with a byte-order mark, so the extension ignores it."
        );
        report.problem(
            "config",
            problem,
            "Save it as plain UTF-8, as `intercom setup` does.",
        );
    }
    for problem in config.extension_problems() {
        report.problem(
            "config",
            problem,
            "Correct the value. Until then the extension ignores the whole file.",
        );
    }
    for problem in config.broker_problems() {
        report.problem(
            "config",
            problem,
            "Correct the value. Until then its default applies.",
        );
    }
    match config
        .values
        .get("brokerCommand")
        .and_then(|command| command.as_str())
    {
        Some(command) if launcher::is_named_by(command) => {
            let paths = Paths::of(env);
            let is_this_one = Path::new(command) == launcher::path(&paths);
            if is_this_one
                && is_current(|plan| launcher::plan_write(&paths, package, plan)) == Ok(true)
            {
                report.fine("config", format!("{file} starts our broker."));
            } else {
                report.problem(
                    "config",
                    format!("{command} is missing or runs another copy of the broker."),
                    RUN_SETUP,
                );
            }
        }
        Some(command) if Path::new(command).is_absolute() && !Path::new(command).exists() => {
            report.problem(
                "config",
                format!("{file} names a brokerCommand that does not exist: {command}"),
                RUN_SETUP,
            );
        }
        Some(command) => report.fine(
            "config",
            format!("{file} starts the broker with {command}."),
        ),
        None if record.is_some() => report.problem(
            "config",
            format!("{file} no longer names our broker."),
            RUN_SETUP,
        ),
        None => report.fine(
            "config",
            format!("{file} names no brokerCommand, so each host starts its default broker."),
        ),
    }
}

/// Whether a step of setup would change nothing.
pub fn is_current(step: impl FnOnce(&mut Plan) -> Result<(), Error>) -> Result<bool, Error> {
    let mut plan = Plan::default();
    step(&mut plan)?;
    Ok(plan.changes().is_empty())
}
