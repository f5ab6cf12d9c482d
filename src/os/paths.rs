//! Where the files of one intercom directory are.

use std::path::{Path, PathBuf};

use path_clean::PathClean as _;
use sha2::{Digest as _, Sha256};

use super::environment::Environment;

/// A newer Atomic moves its socket if the path is longer than this.
const MAX_HOST_SOCKET_BYTES: usize = if cfg!(windows) {
    256
} else if cfg!(target_os = "linux") {
    107
} else {
    103
};

/// The files in the intercom directory, which is `$INTERCOM_DIR` or `<agent dir>/intercom`.
#[derive(Debug, Clone)]
pub struct Paths {
    agent_dir: PathBuf,
    dir: PathBuf,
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
        let agent_dir = agent_dir.into();
        Self {
            dir: agent_dir.join("intercom").clean(),
            agent_dir,
        }
    }

    /// The paths that `env` names.
    pub fn of(env: &Environment) -> Self {
        let mut paths = Self::new(env.agent_dir());
        if let Some(dir) = env.named_intercom_dir() {
            paths.dir = dir;
        }
        paths
    }

    /// The agent directory, as it was given.
    pub fn agent_dir(&self) -> &Path {
        &self.agent_dir
    }

    /// The intercom directory, which holds the rest.
    pub fn dir(&self) -> PathBuf {
        self.dir.clone()
    }

    /// Our broker's own socket, on which it always listens.
    pub fn socket(&self) -> PathBuf {
        if cfg!(windows) {
            self.own_pipe()
        } else {
            self.dir.join("native.sock")
        }
    }

    /// Our broker's process id.
    pub fn pid(&self) -> PathBuf {
        self.dir.join("native.pid")
    }

    /// The socket at which the hosts' own clients look for a broker on this platform.
    pub fn host_socket(&self) -> PathBuf {
        if cfg!(windows) {
            self.host_pipe()
        } else {
            self.host_unix_socket()
        }
    }

    /// The host's socket on every platform but Windows.
    pub fn host_unix_socket(&self) -> PathBuf {
        self.dir.join("broker.sock")
    }

    /// The host's socket on Windows.
    pub fn host_pipe(&self) -> PathBuf {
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

    /// Where a newer Atomic may have put its socket instead. There is no such place unless the usual path is too long.
    pub fn moved_host_sockets(&self, env: &Environment) -> Vec<PathBuf> {
        if self.host_socket().as_os_str().len() <= MAX_HOST_SOCKET_BYTES {
            return Vec::new();
        }
        let digest = digest(&self.agent_dir.to_string_lossy());
        #[cfg(unix)]
        {
            // A host may have kept XDG_RUNTIME_DIR from the command that started this broker.
            let user = rustix::process::getuid().as_raw();
            let named = ["XDG_RUNTIME_DIR", "TMPDIR"].map(|name| env.get(name).map(PathBuf::from));
            let usual = [format!("/run/user/{user}").into(), "/tmp".into()];
            let bases = named.into_iter().flatten().chain(usual);
            bases
                .map(|base| base.join(format!("atomic-intercom-{user}/{digest}.sock")))
                .collect()
        }
        #[cfg(windows)]
        {
            _ = env;
            vec![format!(r"\\.\pipe\pi-intercom-{digest}").into()]
        }
    }

    /// The process id of the broker that has the host's socket.
    pub fn host_pid(&self) -> PathBuf {
        self.dir.join("broker.pid")
    }

    /// While this file exists, our broker leaves the host's socket to the host.
    pub fn newer_host(&self) -> PathBuf {
        self.dir.join("newer-host")
    }

    /// Pipes are shared by all users of a machine, so every character of the directory counts.
    fn own_pipe(&self) -> PathBuf {
        let dir = std::path::absolute(&self.dir).unwrap_or_else(|_| self.dir());
        let digest = digest(&dir.to_string_lossy().to_lowercase());
        format!(r"\\.\pipe\intercom-native-{digest}").into()
    }

    /// The broker's log.
    pub fn log(&self) -> PathBuf {
        self.dir.join("broker.log")
    }

    /// The settings that the extension and the broker share.
    pub fn config(&self) -> PathBuf {
        self.dir.join("config.json")
    }

    /// Held mail, and the sessions that it can be held for.
    pub fn mail(&self) -> PathBuf {
        self.dir.join("mail.db")
    }

    /// What `intercom log` reads.
    pub fn history(&self) -> HistoryFiles {
        HistoryFiles {
            older: self.dir.join("history.1.jsonl"),
            newer: self.dir.join("history.jsonl"),
        }
    }

    /// The senders of the messages that commands have fetched.
    pub fn replies(&self) -> PathBuf {
        self.dir.join("replies.db")
    }

    /// The sockets on which the MCP servers of hosts' sessions hear from their hooks.
    pub fn hooks(&self) -> PathBuf {
        self.dir.join("hooks")
    }

    /// Which session of a host has had which name.
    pub fn names(&self) -> PathBuf {
        self.dir.join("names")
    }

    /// Exists while a client, old or new, starts a broker.
    pub fn spawn_lock(&self) -> PathBuf {
        self.dir.join("broker.spawn.lock")
    }

    /// Locked by one of our clients while it starts a broker. Never deleted.
    pub fn spawn_guard(&self) -> PathBuf {
        self.dir.join("broker.spawn.guard")
    }

    /// Locked by a broker of any of our releases while it takes the host's socket. Never deleted.
    pub fn socket_guard(&self) -> PathBuf {
        self.dir.join("broker.guard")
    }

    /// Locked by the mirror for as long as it runs. Never deleted.
    pub fn mirror_guard(&self) -> PathBuf {
        self.dir.join("mirror.guard")
    }
}

/// The first 16 hex digits of the SHA-256.
fn digest(text: &str) -> String {
    let digest = Sha256::digest(text.as_bytes());
    let start = digest.first_chunk().expect("a digest has 32 bytes");
    format!("{:016x}", u64::from_be_bytes(*start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_whose_names_differ_only_outside_ascii_have_pipes_of_their_own() {
        let [first, second] = ["/Users/李明/agent", "/Users/王芳/agent"].map(Paths::new);
        assert_eq!(first.host_pipe(), second.host_pipe());
        assert_ne!(first.own_pipe(), second.own_pipe());
    }

    #[test]
    fn a_pipe_does_not_depend_on_the_case_of_its_directory() {
        let [lower, upper] = ["/users/émile/agent", "/Users/Émile/Agent"].map(Paths::new);
        assert_eq!(lower.own_pipe(), upper.own_pipe());
    }
}
