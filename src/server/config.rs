//! `config.json`, which people type and the extension reads too.

use std::fmt::Display;
use std::io::{ErrorKind, Read as _};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::broker::Settings;
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::wire::MIB;

/// What a key's value must be, in words and as a test.
type Rule = (&'static str, fn(&Value) -> bool);

const FLAG: Rule = ("true or false", Value::is_boolean);
const AMOUNT: Rule = ("a number that is not negative", |value| {
    value.as_f64().is_some_and(|number| number >= 0.0)
});
const TEXT: Rule = ("a string", Value::is_string);
const COMMAND: Rule = ("a string that is not blank", |value| {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
});
const TEXTS: Rule = ("an array of strings", |value| {
    value
        .as_array()
        .is_some_and(|all| all.iter().all(Value::is_string))
});

/// If one of the extension's keys is wrong, the extension ignores the whole file.
const EXTENSION_KEYS: [(&str, Rule); 7] = [
    ("brokerCommand", COMMAND),
    ("brokerArgs", TEXTS),
    ("confirmSend", FLAG),
    ("enabled", FLAG),
    ("replyHint", FLAG),
    ("status", TEXT),
    ("group", TEXT),
];
const BROKER_KEYS: [(&str, Rule); 8] = [
    ("idPrefixes", FLAG),
    ("unansweredAskSeconds", AMOUNT),
    ("mail", FLAG),
    ("mailSeconds", AMOUNT),
    ("mailPerRecipient", AMOUNT),
    ("mailMegabytes", AMOUNT),
    ("history", FLAG),
    ("historyMegabytes", AMOUNT),
];

/// A config file that parses.
#[derive(Debug, Clone)]
pub struct Config {
    /// Where it is.
    pub path: PathBuf,
    /// Its bytes; `None` if it does not exist.
    pub bytes: Option<Vec<u8>>,
    /// Its text, without a byte-order mark.
    pub text: String,
    /// All its keys, the extension's too.
    pub values: Map<String, Value>,
}

impl Config {
    /// The file that the extension reads: its own or, while that is absent and no variable names the agent
    /// directory, the one that it inherited from pi.
    pub fn path_in_force(env: &Environment) -> PathBuf {
        let own = Paths::of(env).config();
        let legacy = Paths::new(env.home().join(".pi/agent")).config();
        if env.named_agent_dir().is_none() && !own.exists() && legacy.exists() {
            legacy
        } else {
            own
        }
    }

    /// Reads a file. One that is missing or blank has no keys.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        match std::fs::File::open(path)
            .and_then(|file| file.take(MIB as u64 + 1).read_to_end(&mut bytes))
        {
            Ok(size) if size > MIB => Err(problem(path, "the file is larger than 1 MiB")),
            Ok(_) => Self::parse(path, Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::parse(path, None),
            Err(error) => Err(Error::at("read", path)(error)),
        }
    }

    /// The config that a file at `path` with these bytes would be.
    pub fn parse(path: &Path, bytes: Option<Vec<u8>>) -> Result<Self, Error> {
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes.as_deref().unwrap_or_default());
        if is_damaged {
            let line = text
                .lines()
                .position(|line| line.contains('\u{fffd}'))
                .unwrap_or(0)
                + 1;
            return Err(problem(path, format_args!("not UTF-8 text at line {line}")));
        }
        let values = if text.trim().is_empty() {
            Ok(Map::new())
        } else {
            serde_json::from_str(&text)
        };
        let values =
            values.map_err(|error| problem(path, format_args!("not a JSON object: {error}")))?;
        Ok(Self {
            path: path.into(),
            text: text.into_owned(),
            bytes,
            values,
        })
    }

    /// Whether the extension, which knows no byte-order marks and no blank files, can parse it too.
    pub fn is_plain(&self) -> bool {
        self.bytes
            .as_ref()
            .is_none_or(|bytes| bytes == self.text.as_bytes() && !self.text.trim().is_empty())
    }

    /// The extension's keys that have a wrong value.
    pub fn extension_problems(&self) -> Vec<Error> {
        self.problems(&EXTENSION_KEYS)
    }

    /// The broker's keys that have a wrong value.
    pub fn broker_problems(&self) -> Vec<Error> {
        self.problems(&BROKER_KEYS)
    }

    /// The broker's settings. A key with a wrong value keeps its default.
    pub fn settings(&self) -> Settings {
        let flag = |key: &str| self.values.get(key)?.as_bool();
        // The cap is far past any use, and keeps sums of times from overflowing.
        let amount = |key: &str, unit: usize| {
            self.values
                .get(key)
                .filter(|value| AMOUNT.1(value))?
                .as_f64()
                .map(|it| (it * unit as f64).min(1e15) as u64)
        };
        let defaults = Settings::default();
        let mail_ms = amount("mailSeconds", 1000).unwrap_or(defaults.mail_ms);
        let history_bytes = amount("historyMegabytes", MIB).unwrap_or(defaults.history_bytes);
        Settings {
            history_bytes: if flag("history") == Some(false) {
                0
            } else {
                history_bytes
            },
            id_prefixes: flag("idPrefixes").unwrap_or(defaults.id_prefixes),
            unanswered_ask_ms: amount("unansweredAskSeconds", 1000).filter(|&ms| ms > 0),
            mail_ms: if flag("mail") == Some(false) {
                0
            } else {
                mail_ms
            },
            mail_per_recipient: amount("mailPerRecipient", 1)
                .map_or(defaults.mail_per_recipient, |it| it as usize),
            mail_bytes: amount("mailMegabytes", MIB).map_or(defaults.mail_bytes, |it| it as usize),
        }
    }

    fn problems(&self, keys: &[(&str, Rule)]) -> Vec<Error> {
        let check = |&(key, (wanted, fits)): &(&str, Rule)| {
            let value = self.values.get(key).filter(|value| !fits(value))?;
            Some(problem(
                &self.path,
                format_args!("\"{key}\" must be {wanted}, not {value}"),
            ))
        };
        keys.iter().filter_map(check).collect()
    }
}

fn problem(path: &Path, cause: impl Display) -> Error {
    Code::InvalidArgument.error(format!("{}: {cause}", path.display()))
}
