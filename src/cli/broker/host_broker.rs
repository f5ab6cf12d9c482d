//! Starting a newer Atomic's own broker, when a `brokerCommand` from an earlier setup has made it start ours.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::spawn;
use crate::server::config::Config;

/// The file names of a host's broker, the newer first.
pub const SCRIPTS: [&str; 2] = ["broker.bundle.mjs", "broker.ts"];
/// What makes Atomic's standalone executable run its broker.
const STANDALONE_FLAG: &str = "--atomic-internal-intercom-broker";

/// The broker of the host that has started this process, if ours cannot serve that host. `given` is the path that the
/// host has appended to the command.
pub fn script(given: Option<&Path>, is_detached: bool, env: &Environment) -> Option<PathBuf> {
    let script = match given {
        Some(script) => script.into(),
        None if is_detached => script_of_launcher(env)?,
        None => return None,
    };
    let extension = script.parent()?.parent()?;
    let is_newer = script.ends_with(SCRIPTS[0])
        || extension.join("index.bundle.mjs").exists()
        || Paths::of(env).newer_host().exists();
    if is_newer && script.is_file() {
        return Some(script);
    }
    None
}

/// What the host would run without a `brokerCommand`.
pub fn command(script: &Path) -> Result<Command, Error> {
    let standalone = format!("atomic{}", std::env::consts::EXE_SUFFIX);
    // The script is in `<root>/builtin/intercom/broker`.
    let standalone = script.ancestors().nth(4).map(|root| root.join(standalone));
    let mut command;
    if let Some(executable) = standalone.filter(|it| it.is_file()) {
        command = Command::new(executable);
        command.arg(STANDALONE_FLAG);
    } else if let Ok(node) = which::which("node") {
        command = Command::new(node);
        if !script.ends_with(SCRIPTS[0]) {
            command.arg(typescript_loader(script)?);
        }
    } else {
        command = Command::new("bun");
    }
    command.arg(script);
    Ok(command)
}

/// The launcher drops its arguments, but a host runs it in the extension's directory.
fn script_of_launcher(env: &Environment) -> Option<PathBuf> {
    if env.get(spawn::STARTED_BY_OUR_CLIENT.0).is_some() {
        return None;
    }
    let directory = std::env::current_dir().ok()?.join("broker");
    let mut scripts = SCRIPTS.iter().map(|name| directory.join(name));
    let script = scripts.find(|script| script.is_file())?;
    let config = Config::read(&Config::path_in_force(env)).ok()?;
    let command = config.values.get("brokerCommand")?.as_str()?;
    if !Path::new(command).ends_with(spawn::LAUNCHER) {
        return None;
    }
    Some(script)
}

fn typescript_loader(script: &Path) -> Result<PathBuf, Error> {
    let above = script.ancestors();
    let mut loaders = above.map(|dir| dir.join("node_modules/jiti/lib/jiti-cli.mjs"));
    loaders.find(|loader| loader.is_file()).ok_or_else(|| {
        Code::BrokerStart.error(format!(
            "This host needs its own broker, and nothing was found that runs {}. Run `intercom setup`, and restart it.",
            script.display()
        ))
    })
}
