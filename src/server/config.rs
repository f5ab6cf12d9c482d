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

/// What a key's value must be.
#[derive(Clone, Copy)]
enum Rule {
    Flag,
    Amount,
    Text,
    Command,
    Texts,
}

impl Rule {
    fn accepts(self, value: &Value) -> bool {
        match self {
            Self::Flag => value.is_boolean(),
            Self::Amount => value.as_f64().is_some_and(|number| number >= 0.0),
            Self::Text => value.is_string(),
            Self::Command => value.as_str().is_some_and(|text| !text.trim().is_empty()),
            Self::Texts => value
                .as_array()
                .is_some_and(|all| all.iter().all(Value::is_string)),
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Flag => "true or false",
            Self::Amount => "a number that is not negative",
            Self::Text => "a string",
            Self::Command => "a string that is not blank",
            Self::Texts => "an array of strings",
        }
    }
}

/// If one of the extension's keys is wrong, the extension ignores the whole file.
const EXTENSION_KEYS: [(&str, Rule); 7] = [
    ("brokerCommand", Rule::Command),
    ("brokerArgs", Rule::Texts),
    ("confirmSend", Rule::Flag),
    ("enabled", Rule::Flag),
    ("replyHint", Rule::Flag),
    ("status", Rule::Text),
    ("group", Rule::Text),
];
const BROKER_KEYS: [(&str, Rule); 10] = [
    ("idPrefixes", Rule::Flag),
    ("unansweredAskSeconds", Rule::Amount),
    ("mail", Rule::Flag),
    ("mailSeconds", Rule::Amount),
    ("mailPerRecipient", Rule::Amount),
    ("mailMegabytes", Rule::Amount),
    ("history", Rule::Flag),
    ("historyMegabytes", Rule::Amount),
    ("loopLimit", Rule::Amount),
    ("notifyCommand", Rule::Command),
];

/// The keys of newer releases of Atomic, and of pi-intercom. Their values are those hosts' business.
const OTHER_HOSTS_KEYS: [&str; 7] = [
    "brokerStartupTimeoutMs",
    "joinAtStartup",
    "maxPendingAsks",
    "busyDelivery",
    "crossMachine",
    "inboundTrigger",
    "stableId",
];

/// A config file that parses.
#[derive(Debug, Clone)]
pub struct Config {
    /// Where the file is, or would be.
    pub path: PathBuf,
    /// The file's bytes; `None` if it does not exist.
    pub bytes: Option<Vec<u8>>,
    /// The file's text, without a byte-order mark.
    pub text: String,
    /// Every key, the extension's too.
    pub values: Map<String, Value>,
}

impl Config {
    /// The file that the extension reads: its own or, while that is absent and no variable names the agent
    /// directory, the one that it inherited from pi.
    pub fn path_in_force(env: &Environment) -> PathBuf {
        let own = Paths::of(env).config();
        let legacy = Paths::new(env.home().join(".pi/agent")).config();
        let is_named = env.named_agent_dir().is_some() || env.named_intercom_dir().is_some();
        if !is_named && !own.exists() && legacy.exists() {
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
            let index = text.lines().position(|line| line.contains('\u{fffd}'));
            let line = index.unwrap_or(0) + 1;
            return Err(problem(path, format_args!("not UTF-8 text at line {line}")));
        }
        let values = if text.trim().is_empty() {
            Map::new()
        } else {
            serde_json::from_str(&text)
                .map_err(|error| problem(path, format_args!("not a JSON object: {error}")))?
        };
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
    pub fn wrong_settings(&self) -> Vec<Error> {
        self.problems(&BROKER_KEYS)
    }

    /// What the broker ignores, and says so in its log.
    pub fn broker_problems(&self) -> Vec<Error> {
        let mut problems = self.wrong_settings();
        for (key, meant) in self.unknown_keys() {
            let hint = meant.map_or(String::new(), |meant| {
                format!(". Did you mean \"{meant}\"?")
            });
            problems.push(problem(
                &self.path,
                format_args!("unknown key {key:?}{hint}"),
            ));
        }
        problems
    }

    /// The keys that no known host or broker reads, each with the key that it seems to be a misspelling of.
    pub fn unknown_keys(&self) -> impl Iterator<Item = (&str, Option<&'static str>)> {
        self.values
            .keys()
            .filter(|key| !known_keys().any(|known| known == *key))
            .map(|key| (&**key, nearest_key(key)))
    }

    /// What the extension starts the broker with, if not with its default.
    pub fn broker_command(&self) -> Option<&str> {
        self.values.get("brokerCommand")?.as_str()
    }

    /// The broker's command, if that is the path of a file that does not exist.
    pub fn missing_broker_command(&self) -> Option<&str> {
        self.broker_command().filter(|command| {
            let path = Path::new(command.trim());
            path.is_absolute() && !path.exists()
        })
    }

    /// The broker's settings. A key with a wrong value keeps its default.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        if let Some(id_prefixes) = self.flag("idPrefixes") {
            settings.id_prefixes = id_prefixes;
        }
        settings.unanswered_ask_ms = self
            .amount("unansweredAskSeconds", 1000)
            .filter(|&ms| ms > 0);
        if self.flag("mail") == Some(false) {
            settings.mail_ms = Some(0);
        } else {
            settings.mail_ms = self.amount("mailSeconds", 1000);
        }
        if let Some(count) = self.amount("mailPerRecipient", 1) {
            settings.mail_per_recipient = count as usize;
        }
        if let Some(bytes) = self.amount("mailMegabytes", MIB) {
            settings.mail_bytes = bytes as usize;
        }
        if self.flag("history") == Some(false) {
            settings.history_bytes = 0;
        } else if let Some(bytes) = self.amount("historyMegabytes", MIB) {
            settings.history_bytes = bytes;
        }
        if let Some(limit) = self.amount("loopLimit", 1) {
            settings.loop_limit = limit.try_into().unwrap_or(u32::MAX);
        }
        settings
    }

    /// The shell command that tells the human of a message, in the place of a desktop notification.
    pub fn notify_command(&self) -> Option<&str> {
        let value = self.values.get("notifyCommand")?;
        value.as_str().filter(|_| Rule::Command.accepts(value))
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.values.get(key)?.as_bool()
    }

    /// A key's value times `unit`, unless it is missing or wrong.
    fn amount(&self, key: &str, unit: usize) -> Option<u64> {
        let value = self.values.get(key)?;
        if !Rule::Amount.accepts(value) {
            return None;
        }
        // The cap is far past any use, and keeps sums of times from overflowing.
        Some((value.as_f64()? * unit as f64).min(1e15) as u64)
    }

    fn problems(&self, keys: &[(&str, Rule)]) -> Vec<Error> {
        let mut problems = Vec::new();
        for &(key, rule) in keys {
            if let Some(value) = self.values.get(key)
                && !rule.accepts(value)
            {
                let wanted = rule.description();
                problems.push(problem(
                    &self.path,
                    format_args!("\"{key}\" must be {wanted}, not {value}"),
                ));
            }
        }
        problems
    }
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    let checked = EXTENSION_KEYS.into_iter().chain(BROKER_KEYS);
    checked.map(|(key, _)| key).chain(OTHER_HOSTS_KEYS)
}

/// The known key that is a slip or two away, if case and separators do not count.
fn nearest_key(key: &str) -> Option<&'static str> {
    let plain = |key: &str| key.to_lowercase().replace(['_', '-', ' '], "");
    let key = plain(key);
    known_keys()
        .map(|known| (strsim::osa_distance(&key, &plain(known)), known))
        .filter(|(slips, known)| *slips <= if known.len() < 8 { 1 } else { 2 })
        .min()
        .map(|(_, known)| known)
}

fn problem(path: &Path, cause: impl Display) -> Error {
    Code::InvalidArgument.error(format!("{}: {cause}", path.display()))
}
