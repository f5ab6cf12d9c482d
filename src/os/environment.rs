//! The environment as a value. The addon gets it from `process.env`, which `std::env` does not follow in
//! workers or under Bun.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use path_clean::PathClean as _;

use crate::address::group;
use crate::error::Error;
use crate::wire::Text;

/// The variables that name the agent directory, the first one winning.
const AGENT_DIR_VARIABLES: [&str; 2] = [ATOMIC_AGENT_DIR, PI_AGENT_DIR];
const ATOMIC_AGENT_DIR: &str = "ATOMIC_CODING_AGENT_DIR";
const PI_AGENT_DIR: &str = "PI_CODING_AGENT_DIR";
/// The variable that names the intercom directory alone.
pub const INTERCOM_DIR: &str = "INTERCOM_DIR";

/// A set of environment variables.
#[derive(Debug, Clone, Default)]
pub struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    /// The variables of this process.
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    /// Every variable, empty ones too.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.get_even_if_empty(name)
            .filter(|value| !value.is_empty())
    }

    /// The user's home directory, found as the host finds it.
    pub fn home(&self) -> PathBuf {
        let get = |name| self.get(name).map(OsString::from);
        let named = if cfg!(windows) {
            let on_drive = || {
                let mut home = get("HOMEDRIVE")?;
                home.push(get("HOMEPATH")?);
                Some(home)
            };
            get("USERPROFILE").or_else(on_drive).or_else(|| get("HOME"))
        } else {
            get("HOME").or_else(|| get("USERPROFILE"))
        };
        named
            .map(PathBuf::from)
            .or_else(std::env::home_dir)
            .unwrap_or_default()
    }

    /// The agent directory, if a variable names one.
    pub fn named_agent_dir(&self) -> Option<PathBuf> {
        let named = Path::new(AGENT_DIR_VARIABLES.iter().find_map(|name| self.get(name))?);
        Some(self.expand(named))
    }

    /// The intercom directory, if a variable names one.
    pub fn named_intercom_dir(&self) -> Option<PathBuf> {
        Some(self.expand(Path::new(self.get(INTERCOM_DIR)?)).clean())
    }

    /// This environment, naming `dir` as the agent directory, and no other intercom directory than the one in it.
    pub fn with_agent_dir(mut self, dir: &Path) -> Result<Self, Error> {
        let dir = std::path::absolute(self.expand(dir)).map_err(Error::at("find", dir))?;
        self.0
            .retain(|(key, _)| !is_named(key, ATOMIC_AGENT_DIR) && !is_named(key, INTERCOM_DIR));
        self.0.push((ATOMIC_AGENT_DIR.into(), dir.into()));
        Ok(self)
    }

    /// The agent directory as pi finds it.
    pub fn pi_agent_dir(&self) -> PathBuf {
        match self.get(PI_AGENT_DIR) {
            Some(dir) => dir.into(),
            None => self.home().join(".pi/agent"),
        }
    }

    /// The directory that holds `intercom/`.
    pub fn agent_dir(&self) -> PathBuf {
        self.named_agent_dir()
            .unwrap_or_else(|| self.home().join(".atomic/agent").clean())
    }

    /// A session's home group: the first that is named by `overrides`, this environment, or `configured`.
    pub fn home_group(
        &self,
        overrides: [Option<&Text<'_>>; 2],
        configured: Option<&Text<'_>>,
    ) -> Text<'static> {
        // As in the host, an empty ATOMIC_ variable hides the PI_ one.
        let variable = ["ATOMIC_INTERCOM_GROUP", "PI_INTERCOM_GROUP"]
            .iter()
            .find_map(|name| self.get_even_if_empty(name));
        let variable = variable.map(|value| Text::from(value.to_string_lossy().into_owned()));
        group::first_named(overrides.into_iter().chain([variable.as_ref(), configured]))
    }

    /// Replaces a leading `~` with the home directory.
    fn expand(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.home().join(rest).clean(),
            Err(_) => path.into(),
        }
    }

    fn get_even_if_empty(&self, name: &str) -> Option<&OsStr> {
        self.iter()
            .find(|(key, _)| is_named(key, name))
            .map(|(_, value)| value)
    }
}

fn is_named(key: &OsStr, name: &str) -> bool {
    if cfg!(windows) {
        key.eq_ignore_ascii_case(name)
    } else {
        key == name
    }
}

impl<T: Into<OsString>> FromIterator<(T, T)> for Environment {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(variables: I) -> Self {
        Self(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}
