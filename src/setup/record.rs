//! `setup.json`: what setup has done for one agent directory.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::change::{self, Plan};
use crate::error::{Code, Error};
use crate::os::paths::Paths;

const FORMAT: u32 = 1;

/// The file's contents.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// Whether the agent directory had a config.json of its own.
    pub had_config: bool,
    /// The extension directories that were switched over.
    pub extensions: BTreeSet<PathBuf>,
}

/// Where the record is.
pub fn path(paths: &Paths) -> PathBuf {
    paths.dir().join("setup.json")
}

/// A copy of the config that was in force before the first setup, if there was one.
pub fn backup_path(paths: &Paths) -> PathBuf {
    paths.dir().join("config.json.before-setup")
}

impl Record {
    pub(super) fn new(had_config: bool) -> Self {
        Self {
            format: FORMAT,
            had_config,
            extensions: BTreeSet::new(),
        }
    }

    /// `None` if setup has not been run, or has been undone.
    pub fn read(paths: &Paths) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = path(paths);
        let Some(bytes) = change::read(&path)? else {
            return Ok(None);
        };
        let problem =
            |cause: String| Code::InvalidArgument.error(format!("{}: {cause}", path.display()));
        let damaged = |error: serde_json::Error| {
            problem(format!("{error}. Delete it and run `intercom setup`."))
        };
        let versioned: Versioned = serde_json::from_slice(&bytes).map_err(damaged)?;
        if versioned.format > FORMAT {
            return Err(problem(
                "a newer intercom-native wrote this file. Upgrade the package.".into(),
            ));
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    pub(super) fn plan_write(&self, paths: &Paths, plan: &mut Plan) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| Code::InvalidArgument.error(error.to_string()))?;
        plan.write_private(path(paths), (text + "\n").into(), "what --undo needs")
    }
}
