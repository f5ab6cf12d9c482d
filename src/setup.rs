//! Switching a host over to this package, and back. Both are planned in full before any file is touched.

mod broker_config;
mod change;
pub mod companion;
pub mod host;
pub mod launcher;
pub mod package;
pub mod plugins;
pub mod record;
pub mod shims;

use std::path::PathBuf;

pub use self::change::Plan;
use self::companion::Host;
use self::host::Extension;
use self::package::Package;
use self::record::Record;
use crate::error::Error;
use crate::os::environment::Environment;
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
    let mut record = match Record::read(&paths)? {
        Some(record) => record,
        None => {
            if let Some(bytes) = &config.bytes {
                plan.write_private(
                    record::backup_path(&paths),
                    bytes.clone(),
                    "config.json as it was",
                )?;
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

/// The changes that take back every setup of this agent directory, and any of `extension`.
pub fn plan_undo(env: &Environment, extension: Option<&Extension>) -> Result<Plan, Error> {
    let paths = Paths::of(env);
    let record = Record::read(&paths)?;
    let mut dirs: Vec<&PathBuf> = match &record {
        Some(record) => record.extensions.iter().collect(),
        None => Vec::new(),
    };
    if let Some(extension) = extension
        && !dirs.contains(&&extension.dir)
    {
        dirs.push(&extension.dir);
    }

    let mut plan = Plan::default();
    companion::plan_remove(&paths, &mut plan)?;
    for dir in dirs {
        shims::plan_remove(dir, &mut plan)?;
    }
    if let Some(record) = &record {
        broker_config::plan_restore(&paths, record, &mut plan)?;
        for file in [
            launcher::path(&paths),
            record::path(&paths),
            record::backup_path(&paths),
        ] {
            plan.remove(file)?;
        }
    }
    Ok(plan)
}

fn is_generated(contents: &[u8]) -> bool {
    String::from_utf8_lossy(contents).contains(MARK)
}

/// `text` as one word of a POSIX shell.
fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
