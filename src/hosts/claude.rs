//! Claude Code's inbox socket, through which text from a peer starts a turn or joins one.
//!
//! The shape of what is written there is not documented. So mail is read only once a hook has seen it come in, and the
//! socket is given up if none does.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Host;
use super::activity::Turn;
use crate::driver::async_client::Batch;
use crate::os::environment::Environment;
use crate::os::transport::{self, Stream};

/// How long an idle session may take to start a turn.
const RECEIPT_WAIT: Duration = Duration::from_secs(10);
/// How long a write waits for the host to hang up, by when the text is in its queue.
const HANGUP_WAIT: Duration = Duration::from_millis(250);
/// How often a busy session's status file is read.
const POLL: Duration = Duration::from_millis(500);
/// After this many texts in a row that were not taken in, the socket is given up.
const MAX_MISSES: u32 = 2;
/// How many texts may wait in the host's queue.
const MAX_QUEUED: usize = 4;
/// How many texts that were given up are still known.
const MAX_STALE: usize = 100;

const MANAGED_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else if cfg!(windows) {
    r"C:\Program Files\ClaudeCode\managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};

/// One session of Claude Code.
pub struct Session {
    /// `None` if the host has none, or its user has closed it.
    socket: Option<PathBuf>,
    token: Option<String>,
    /// Where the host says what it is doing. No hook tells of an interruption.
    status_file: PathBuf,
    queued: Vec<Queued>,
    /// The tags of texts whose mail has gone another way.
    stale: VecDeque<String>,
    misses: u32,
    /// Since when the session has been idle although something is queued.
    idle_since: Option<Instant>,
}

/// Mail in the host's queue.
struct Queued {
    /// A line by which its text is known when it comes in.
    tag: String,
    batch: Batch,
}

/// What a prompt is.
pub enum Prompt {
    /// None of ours.
    Other,
    /// Our mail, which is now read.
    Mail,
    /// Our text, with mail that has been withdrawn or has gone another way. The model must not see it.
    Outdated,
}

impl Session {
    /// The session that has started this process.
    pub fn of(env: &Environment, host_pid: u32, project: &Path) -> Self {
        let socket = env.get("CLAUDE_CODE_MESSAGING_SOCKET").map(PathBuf::from);
        let token = env.get("CLAUDE_CODE_MESSAGING_TOKEN");
        let status_file = format!("sessions/{host_pid}.json");
        Self {
            socket: socket.filter(|_| closing_setting(env, project).is_none()),
            token: token.map(|it| it.to_string_lossy().into()),
            status_file: Host::Claude.config_dir(env).join(status_file),
            queued: Vec::new(),
            stale: VecDeque::new(),
            misses: 0,
            idle_since: None,
        }
    }

    /// Whether the socket works, as far as is known.
    pub fn can_be_woken(&self) -> bool {
        self.socket.is_some() && self.misses < MAX_MISSES
    }

    /// Whether to write more now.
    pub fn has_room(&self, turn: Turn) -> bool {
        let limit = if turn == Turn::Idle { 1 } else { MAX_QUEUED };
        self.queued.len() < limit
    }

    /// Puts mail in the host's queue. It can be withdrawn until it comes out of there.
    pub async fn write(&mut self, text: &str, batch: Batch, turn: Turn) {
        let tag = format!("(intercom delivery {})", Uuid::new_v4().simple());
        let Ok(Ok(mut stream)) =
            timeout(RECEIPT_WAIT, self.write_text(&format!("{text}\n{tag}"))).await
        else {
            self.misses += 1;
            return;
        };
        batch.allow_withdrawal();
        self.queued.push(Queued { tag, batch });
        // Within a turn a hook is waiting, and the model is called as soon as that has ended.
        if turn != Turn::Idle && stream.half_close() {
            let mut answer = Vec::with_capacity(1);
            _ = timeout(HANGUP_WAIT, poll_fn(|cx| stream.poll_read(&mut answer, cx))).await;
        }
    }

    async fn write_text(&self, text: &str) -> io::Result<Stream> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let auth = json!({"type": "auth", "token": self.token});
        let message = json!({"type": "user", "message": {"role": "user", "content": text}});
        let lines = format!("{auth}\n{message}\n");
        let mut stream = transport::connect(socket).await?;
        let mut rest = lines.as_bytes();
        while !rest.is_empty() {
            rest = &rest[poll_fn(|cx| stream.poll_write(rest, cx)).await?..];
        }
        Ok(stream)
    }

    /// The host is about to give this prompt to the model.
    pub fn take_in(&mut self, prompt: &str) -> Prompt {
        let is_in_prompt = |tag: &String| prompt.lines().any(|line| line.starts_with(&**tag));
        let mut arrived: Vec<_> = self
            .queued
            .extract_if(.., |it| is_in_prompt(&it.tag))
            .collect();
        let mut is_current = !self.stale.iter().any(is_in_prompt);
        if is_current && arrived.is_empty() {
            return Prompt::Other;
        }
        self.misses = 0;
        self.idle_since = None;
        for queued in &mut arrived {
            is_current &= queued.batch.keep_wanted();
        }
        if !is_current {
            return Prompt::Outdated;
        }
        for queued in arrived {
            queued.batch.ack();
        }
        Prompt::Mail
    }

    /// Leaves what is queued unread, so that it goes another way.
    pub fn give_up_queued(&mut self) {
        self.idle_since = None;
        for mut queued in self.queued.drain(..) {
            queued.batch.keep_wanted();
            self.stale.push_back(queued.tag);
        }
        self.stale
            .drain(..self.stale.len().saturating_sub(MAX_STALE));
    }

    /// Waits until the host is doing something else than `turn`, or has failed to take in what is queued.
    pub async fn watch(&mut self, turn: Turn) -> Turn {
        if turn != Turn::Idle {
            self.idle_since = None;
            loop {
                sleep(POLL).await;
                if let Some(now) = self.read_turn().filter(|&now| now != turn) {
                    return now;
                }
            }
        }
        if self.queued.is_empty() {
            return std::future::pending().await;
        }
        let since = *self.idle_since.get_or_insert_with(Instant::now);
        tokio::time::sleep_until(since + RECEIPT_WAIT).await;
        let now = self.read_turn().unwrap_or(Turn::Idle);
        if now == Turn::Idle {
            self.misses += 1;
            self.give_up_queued();
        }
        now
    }

    fn read_turn(&self) -> Option<Turn> {
        let session = read_json(&self.status_file)?;
        match session["status"].as_str()? {
            "idle" => Some(Turn::Idle),
            "busy" => Some(Turn::Working),
            "waiting" if session["waitingFor"] == "permission prompt" => Some(Turn::Blocked),
            _ => None,
        }
    }
}

/// The settings file in which the user keeps other sessions from writing to the socket, if there is one.
pub fn closing_setting(env: &Environment, project: &Path) -> Option<PathBuf> {
    let files = [
        MANAGED_SETTINGS.into(),
        project.join(".claude/settings.local.json"),
        project.join(".claude/settings.json"),
        Host::Claude.config_dir(env).join("settings.json"),
    ];
    files.into_iter().find(|file| {
        let settings = read_json(file).unwrap_or_default();
        matches!(
            settings["crossSessionInbound"].as_str(),
            Some("hold" | "refuse")
        )
    })
}

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
