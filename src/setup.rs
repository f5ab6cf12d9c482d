//! Switching a host over to this package, and back. Both are planned in full before any file is touched.

mod broker_config;
mod change;
pub mod companion;
pub mod fit;
pub mod host;
pub mod launcher;
pub mod package;
pub mod plugins;
pub mod record;
pub mod shims;
mod sources;

use std::path::Path;

pub use self::change::Plan;
use self::companion::Host;
use self::host::Extension;
use self::package::Package;
use self::record::Record;
use crate::error::Error;
use crate::os::environment::{Environment, INTERCOM_DIR};
use crate::os::paths::Paths;
use crate::server::config::Config;

/// In every file that setup generates. A file without it is never overwritten or removed.
const MARK: &str = "Added by `intercom setup`";

/// How much of a host setup switches over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The host starts our broker, and keeps its own modules.
    BrokerOnly,
    /// Atomic starts our broker, its extension loads our modules, and it has the companion extension.
    BrokerAndModules,
    /// pi starts our broker, and has the companion extension.
    BrokerAndCompanion,
}

/// `env` as Atomic and pi take it. They keep to their agent directory, whatever `INTERCOM_DIR` says.
pub fn as_hosts_see(env: &Environment) -> Environment {
    env.iter()
        .filter(|(name, _)| *name != INTERCOM_DIR)
        .collect()
}

/// The changes that point config.json at our broker and, if `scope` says so, `extension` at our modules.
pub fn plan_setup(
    env: &Environment,
    package: &Package,
    extension: Option<&Extension>,
    scope: Scope,
) -> Result<Plan, Error> {
    let paths = Paths::of(env);
    let config = Config::read(&Config::path_in_force(env))?;
    let mut plan = Plan::default();
    let mut record = match Record::read(&paths)?.intact() {
        Some(record) => record,
        // This config is setup's own work, and must not take the place of the copy.
        None if launcher::is_named_in(&Config::read(&paths.config())?) => lost_record(&paths),
        None => {
            if let Some(bytes) = &config.bytes {
                plan.write_private(
                    record::backup_path(&paths),
                    bytes.clone(),
                    "config.json as it was",
                )?;
            } else {
                plan.remove(record::backup_path(&paths))?;
            }
            Record::new(paths.config().exists())
        }
    };
    let switched = match scope {
        Scope::BrokerOnly | Scope::BrokerAndCompanion => None,
        Scope::BrokerAndModules => extension,
    };
    if let Some(extension) = switched {
        record.extensions.insert(extension.dir.clone());
    }

    // The record goes first, so that whatever is written after it can be undone.
    record.plan_write(&paths, &mut plan)?;
    plan.remove(paths.newer_host())?;
    launcher::plan_write(&paths, package, &mut plan)?;
    broker_config::plan_point(
        &paths,
        &config,
        extension.map(Extension::has_id_prefixes),
        &mut plan,
    )?;
    if let Some(extension) = switched {
        shims::plan_write(extension, package.root()?, &mut plan)?;
        companion::plan_write(&paths, Host::Atomic, package.root()?, &mut plan)?;
    }
    // An executable without its package has no companion to offer, and can still be pi's broker.
    if scope == Scope::BrokerAndCompanion
        && let Ok(root) = package.root()
    {
        companion::plan_write(&paths, Host::Pi, root, &mut plan)?;
    }
    Ok(plan)
}

/// The changes that leave a host to its own modules and broker, whose sessions ours then mirrors. `obstacle` is why.
pub fn plan_mirror(
    env: &Environment,
    extension: Option<&Extension>,
    obstacle: &str,
) -> Result<Plan, Error> {
    let paths = Paths::of(env);
    let mut plan = plan_take_back(&paths, extension)?;
    if !paths.newer_host().exists() {
        plan.write_private(
            paths.newer_host(),
            format!("{MARK}. The host keeps its own broker: {obstacle}.\n").into(),
            "our broker leaves the host's socket alone",
        )?;
    }
    Ok(plan)
}

/// The changes that take back every setup of this agent directory, and any of `extension`.
pub fn plan_undo(env: &Environment, extension: Option<&Extension>) -> Result<Plan, Error> {
    let paths = Paths::of(env);
    let mut plan = plan_take_back(&paths, extension)?;
    plan.remove(paths.newer_host())?;
    Ok(plan)
}

/// The changes that remove whatever switches a host over. They need no record.
pub fn plan_take_back(paths: &Paths, extension: Option<&Extension>) -> Result<Plan, Error> {
    let record = Record::read(paths)?.intact();
    let has_launcher = record.is_some() || launcher::path(paths).exists();
    let mut record = record.unwrap_or_else(|| lost_record(paths));
    record.extensions.extend(extension.map(|it| it.dir.clone()));

    let mut plan = Plan::default();
    companion::plan_remove(paths, &mut plan)?;
    for dir in &record.extensions {
        shims::plan_remove(dir, &mut plan)?;
    }
    // A config.json that does not parse is no reason to fail where setup has left nothing that it could name.
    if has_launcher || Config::read(&paths.config()).is_ok() {
        broker_config::plan_restore(paths, &record, &mut plan)?;
    }
    for file in [
        launcher::path(paths),
        record::path(paths),
        record::backup_path(paths),
    ] {
        plan.remove(file)?;
    }
    Ok(plan)
}

/// What the other files tell of a record that is damaged or deleted.
fn lost_record(paths: &Paths) -> Record {
    Record::new(record::backup_path(paths).exists())
}

/// Whether two paths are one directory, which need not exist yet.
pub fn is_same_dir(one: &Path, other: &Path) -> bool {
    one == other || same_file::is_same_file(one, other).unwrap_or(false)
}

fn is_generated(contents: &[u8]) -> bool {
    String::from_utf8_lossy(contents).contains(MARK)
}

/// `text` as one word of a POSIX shell.
fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
