//! The package, and the checks that compare what setup wrote with it.

use std::path::Path;
use std::process::Command;

use super::{Report, config, host, plugins};
use crate::error::Error;
use crate::os::environment::Environment;
use crate::setup::package::Package;
use crate::setup::{Plan, as_hosts_see};

pub const RUN_SETUP: &str = "Run `intercom setup`.";
const REINSTALL: &str = "Run `npm install -g intercom-native` and `intercom setup`.";

/// Returns whether Atomic is set up to load our modules.
pub fn check(env: &Environment, extension_dir: Option<&Path>, report: &mut Report) -> bool {
    let package = match Package::locate(env) {
        Ok(package) => package,
        Err(error) => {
            report.problem("package", error, REINSTALL);
            return false;
        }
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
    let is_switched = host::check(&as_hosts_see(env), extension_dir, &package, report);
    plugins::check(env, &package, report);
    config::check(env, &package, report);
    is_switched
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

/// Whether a step of setup would change nothing.
pub fn is_current(step: impl FnOnce(&mut Plan) -> Result<(), Error>) -> Result<bool, Error> {
    let mut plan = Plan::default();
    step(&mut plan)?;
    Ok(plan.changes().is_empty())
}
