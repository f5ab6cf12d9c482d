//! Where one agent directory's files are.

use std::path::{Path, PathBuf};

use path_clean::PathClean as _;

use super::environment::Environment;

/// The files under `<agent dir>/intercom`.
#[derive(Debug, Clone)]
pub struct Paths {
    agent_dir: PathBuf,
}

/// The two files of the history. When the newer is full, it replaces the older.
#[derive(Debug, Clone)]
pub struct HistoryFiles {
    /// The file that is only read.
    pub older: PathBuf,
    /// The file that is appended to.
    pub newer: PathBuf,
}

impl Paths {
    /// The paths of this agent directory.
    pub fn new(agent_dir: impl Into<PathBuf>) -> Self {
        Self {
            agent_dir: agent_dir.into(),
        }
    }

    /// The paths of the agent directory that `env` names.
    pub fn of(env: &Environment) -> Self {
        Self::new(env.agent_dir())
    }

    /// The agent directory, as it was given.
    pub fn agent_dir(&self) -> &Path {
        &self.agent_dir
    }

    /// The directory that holds the rest.
    pub fn dir(&self) -> PathBuf {
        self.agent_dir.join("intercom").clean()
    }

    /// Where the broker listens on this platform.
    pub fn socket(&self) -> PathBuf {
        if cfg!(windows) {
            self.named_pipe()
        } else {
            self.unix_socket()
        }
    }

    /// Where the broker listens on every platform but Windows.
    pub fn unix_socket(&self) -> PathBuf {
        self.dir().join("broker.sock")
    }

    /// Where the broker listens on Windows.
    pub fn named_pipe(&self) -> PathBuf {
        let dir = self.agent_dir.to_string_lossy().to_ascii_lowercase();
        let words: Vec<_> = dir
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let name = if words.is_empty() {
            "default".into()
        } else {
            words.join("-")
        };
        format!(r"\\.\pipe\pi-intercom-{name}").into()
    }

    /// The running broker's process id.
    pub fn pid(&self) -> PathBuf {
        self.dir().join("broker.pid")
    }

    /// The broker's log.
    pub fn log(&self) -> PathBuf {
        self.dir().join("broker.log")
    }

    /// The settings that the extension and the broker share.
    pub fn config(&self) -> PathBuf {
        self.dir().join("config.json")
    }

    /// Held mail, and the sessions that it can be held for.
    pub fn mail(&self) -> PathBuf {
        self.dir().join("mail.db")
    }

    /// What `intercom log` reads.
    pub fn history(&self) -> HistoryFiles {
        HistoryFiles {
            older: self.dir().join("history.1.jsonl"),
            newer: self.dir().join("history.jsonl"),
        }
    }

    /// The senders of the messages that commands have fetched.
    pub fn replies(&self) -> PathBuf {
        self.dir().join("replies.db")
    }

    /// The sockets on which the MCP servers of hosts' sessions hear from their hooks.
    pub fn hooks(&self) -> PathBuf {
        self.dir().join("hooks")
    }

    /// Which session of a host has had which name.
    pub fn names(&self) -> PathBuf {
        self.dir().join("names")
    }

    /// Exists while a client, old or new, starts a broker.
    pub fn spawn_lock(&self) -> PathBuf {
        self.dir().join("broker.spawn.lock")
    }

    /// Locked by one of our clients while it starts a broker. Never deleted.
    pub fn spawn_guard(&self) -> PathBuf {
        self.dir().join("broker.spawn.guard")
    }

    /// Locked by a broker while it takes or gives up the socket. Never deleted.
    pub fn socket_guard(&self) -> PathBuf {
        self.dir().join("broker.guard")
    }
}
