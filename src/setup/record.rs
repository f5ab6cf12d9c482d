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

/// What is found in the record's place.
pub enum Found {
    /// Setup has not been run, has been undone, or its record was deleted.
    Nothing,
    /// A file that does not parse, and why.
    Damaged(Error),
    /// The record.
    Intact(Record),
}

impl Found {
    /// The record, if it can be used.
    pub fn intact(self) -> Option<Record> {
        match self {
            Self::Intact(record) => Some(record),
            Self::Nothing | Self::Damaged(_) => None,
        }
    }
}

impl Record {
    pub(super) fn new(had_config: bool) -> Self {
        Self {
            format: FORMAT,
            had_config,
            extensions: BTreeSet::new(),
        }
    }

    /// Fails if the file cannot be read, or is a newer release's.
    pub fn read(paths: &Paths) -> Result<Found, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = path(paths);
        let Some(bytes) = change::read(&path)? else {
            return Ok(Found::Nothing);
        };
        let problem =
            |cause: String| Code::InvalidArgument.error(format!("{}: {cause}", path.display()));
        if serde_json::from_slice(&bytes).is_ok_and(|it: Versioned| it.format > FORMAT) {
            return Err(problem(
                "a newer intercom-native wrote this file. Upgrade the package.".into(),
            ));
        }
        Ok(match serde_json::from_slice(&bytes) {
            Ok(record) => Found::Intact(record),
            Err(error) => Found::Damaged(problem(error.to_string())),
        })
    }

    pub(super) fn plan_write(&self, paths: &Paths, plan: &mut Plan) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| Code::InvalidArgument.error(error.to_string()))?;
        plan.write_private(path(paths), (text + "\n").into(), "what --undo needs")
    }
}
