//! `config.json`, which people type and the extension reads too.

use std::io::{ErrorKind, Read as _};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::environment::Environment;
use super::paths::Paths;
use crate::broker::Settings;
use crate::error::{Code, Error};
use crate::wire::{Excess, MIB};

/// The file's keys and values.
#[derive(Debug, Clone)]
pub struct Config {
    /// Where they were read from.
    pub path: PathBuf,
    /// All of them, the extension's too.
    pub values: Map<String, Value>,
}

impl Config {
    /// The file that the extension reads: its own or, while that is absent and no variable names the agent
    /// directory, the one that it inherited from pi.
    pub fn path_in_force(env: &Environment) -> PathBuf {
        let own = Paths::of(env).config();
        let legacy = Paths::new(env.home().join(".pi/agent")).config();
        if env.named_agent_dir().is_none() && !own.exists() && legacy.exists() { legacy } else { own }
    }

    /// Reads a file. One that is missing or blank has no keys.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let problem =
            |cause: &dyn std::fmt::Display| Code::InvalidArgument.error(format!("{}: {cause}", path.display()));
        let mut bytes = Vec::new();
        match std::fs::File::open(path).and_then(|file| file.take(MIB as u64 + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::at("read", path)(error)),
            _ => Excess::check_size("the file", bytes.len(), MIB).map_err(|_| problem(&"larger than 1 MiB"))?,
        }
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if is_damaged {
            let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
            return Err(problem(&format!("not UTF-8 text at line {line}")));
        }
        let values = if text.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(&text) };
        Ok(Self { path: path.into(), values: values.map_err(|error| problem(&error))? })
    }

    /// The broker's settings. A key with a wrong value keeps its default and is reported.
    pub fn settings(&self) -> (Settings, Vec<Error>) {
        let (mut settings, mut problems) = (Settings::default(), Vec::new());
        match self.values.get("idPrefixes") {
            None => {}
            Some(Value::Bool(value)) => settings.id_prefixes = *value,
            Some(other) => problems.push(
                Code::InvalidArgument
                    .error(format!("{}: \"idPrefixes\" must be true or false, not {other}", self.path.display())),
            ),
        }
        (settings, problems)
    }
}
