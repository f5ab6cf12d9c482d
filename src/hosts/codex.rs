//! A Codex thread, seen through the app server of the daemon that runs it.
//!
//! Codex calls that server experimental. Without it a session is known from its first tool call, and cannot be woken.

mod app_server;
mod terminal;

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use self::app_server::AppServer;
use self::terminal::Terminal;
use super::activity::Turn;
use super::{SERVER, process};
use crate::os::environment::Environment;

/// What Codex calls itself to an MCP server.
pub const CLIENT_NAME: &str = "codex-mcp-client";

/// A tool that no model is offered. It does nothing, but a call of it says whose server this is, as every call does.
pub const IDENTIFY_TOOL: &str = "identify";

/// How long after a server's start its thread may turn up in the daemon's list.
const SEARCH_TIME: Duration = Duration::from_secs(60);
const SEARCH_PAUSE: Duration = Duration::from_millis(200);
/// How long the daemon may take to confirm a turn that a hook has told of.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(2);

/// Has the daemon call our server in each of this directory's threads, and so this process too if it is one of them.
pub async fn call_servers(env: &Environment) {
    let Some(mut server) = AppServer::connect(env).await else {
        return;
    };
    let here = std::env::current_dir().unwrap_or_default();
    let deadline = Instant::now() + SEARCH_TIME;
    let mut done = HashSet::new();
    while Instant::now() < deadline {
        for id in server.loaded_threads().await {
            if done.contains(&id) {
                continue;
            }
            let Some(thread) = server.thread(&id).await else {
                continue;
            };
            let cwd = thread["cwd"].as_str().unwrap_or_default();
            let is_here = same_file::is_same_file(cwd, &here).unwrap_or(false);
            if is_here && is_users(&thread) {
                let call = json!({"threadId": id, "server": SERVER, "tool": IDENTIFY_TOOL, "arguments": {}});
                server.call("mcpServer/tool/call", call).await;
            }
            done.insert(id);
        }
        sleep(SEARCH_PAUSE).await;
    }
}

/// Neither a subagent's thread, nor one that Codex keeps for itself, as for a title.
fn is_users(thread: &Value) -> bool {
    thread["parentThreadId"].is_null() && thread["ephemeral"] != true
}

/// A thread of the daemon.
pub struct Thread {
    id: String,
    /// `None` once it has failed, and for a subagent.
    server: Option<AppServer>,
    terminal: Option<Terminal>,
    /// What the daemon said last.
    turn: Turn,
}

impl Thread {
    /// `None` if the daemon does not run it, as with `codex exec`.
    pub async fn attach(env: &Environment, id: &str) -> Option<Self> {
        let mut server = AppServer::connect(env).await?;
        let thread = server.thread(id).await?;
        let mut attached = Self {
            id: id.into(),
            turn: turn_of(&thread["status"])?,
            server: None,
            terminal: None,
        };
        if is_users(&thread) {
            attached.terminal = server.terminal_address(id).await.map(Terminal::at);
            attached.server = Some(server);
        }
        Some(attached)
    }

    /// Looks for a terminal in which its user has come back to it, and returns whether there is one.
    ///
    /// The daemon goes on naming the first terminal of a thread that is resumed during a turn. So the new one is one
    /// that it names for no thread, and that was started with this thread's id. After a prompt any single one will do.
    pub async fn find_terminal(&mut self, has_prompt: bool) -> bool {
        let (Some(server), Some(named)) = (&mut self.server, &self.terminal) else {
            return has_prompt;
        };
        if named.is_open().await {
            return has_prompt;
        }
        let mut candidates = Terminal::all();
        if !candidates.is_empty() {
            for id in server.loaded_threads().await {
                let taken = server.terminal_address(&id).await;
                candidates.retain(|(terminal, _)| Some(terminal.address()) != taken);
            }
        }
        let resumes_it =
            |(_, pid): &(Terminal, u32)| process::arguments_of(*pid).contains(&self.id);
        let only = (has_prompt && candidates.len() == 1).then_some(0);
        if let Some(index) = candidates.iter().position(resumes_it).or(only) {
            self.terminal = Some(candidates.swap_remove(index).0);
            return true;
        }
        if has_prompt {
            // Its end would go unnoticed, so no turn may be started.
            self.terminal = None;
            self.server = None;
        }
        has_prompt
    }

    /// The variables of the user's shell. Those of this process are the daemon's, which any terminal may have started.
    pub fn environment(&self) -> Environment {
        self.terminal
            .as_ref()
            .map(Terminal::environment)
            .unwrap_or_default()
    }

    /// The other threads of its terminal. After `/clear` the daemon keeps the old one for a minute.
    pub async fn predecessors(&mut self) -> Vec<String> {
        let mut found = Vec::new();
        let (Some(server), Some(terminal)) = (&mut self.server, &self.terminal) else {
            return found;
        };
        for id in server.loaded_threads().await {
            if id != self.id
                && server.terminal_address(&id).await == Some(terminal.address())
                && server.thread(&id).await.is_some_and(|it| is_users(&it))
            {
                found.push(id);
            }
        }
        found
    }

    /// What the daemon said last that the thread is doing.
    pub fn turn(&self) -> Turn {
        self.turn
    }

    /// Whether [`Self::write`] works, as far as is known.
    pub fn can_be_woken(&self) -> bool {
        self.server.is_some()
    }

    /// Starts a turn with this text as a tool's output, or adds it to the running turn. `None` if it was not taken.
    pub async fn write(&mut self, text: &str) -> Option<()> {
        // The daemon would run a turn that nobody sees.
        if let Some(terminal) = &self.terminal
            && !terminal.is_open().await
        {
            return None;
        }
        let turn = json!({"threadId": self.id, "input": [], "toolOutput": {"name": SERVER, "output": text}});
        if self
            .server
            .as_mut()?
            .call("turn/start", turn)
            .await
            .is_none()
        {
            self.server = None;
            return None;
        }
        Some(())
    }

    /// Waits for the daemon's next word on the thread, which hooks take to be in `turn`. `None`: its terminal has gone.
    pub async fn watch(&mut self, turn: Turn) -> Option<Turn> {
        let is_doubtful = self.turn == Turn::Idle && turn != Turn::Idle;
        let changed = async {
            let Some(server) = &mut self.server else {
                return std::future::pending().await;
            };
            let next = server.next_status(&self.id);
            let status = if is_doubtful {
                timeout(CONFIRMATION_WAIT, next)
                    .await
                    .unwrap_or(Some(json!({"type": "idle"})))
            } else {
                next.await
            };
            match status {
                Some(status) => self.turn = turn_of(&status).unwrap_or(Turn::Idle),
                None => self.server = None,
            }
            self.turn
        };
        let Some(terminal) = &mut self.terminal else {
            return Some(changed.await);
        };
        tokio::select! {
            () = terminal.closed() => None,
            turn = changed => Some(turn),
        }
    }
}

/// `None` for a thread that is not loaded.
fn turn_of(status: &Value) -> Option<Turn> {
    let is_waiting = status["activeFlags"]
        .as_array()
        .is_some_and(|flags| flags.contains(&json!("waitingOnApproval")));
    match status["type"].as_str()? {
        "notLoaded" => None,
        "active" if is_waiting => Some(Turn::Blocked),
        "active" => Some(Turn::Working),
        _ => Some(Turn::Idle),
    }
}
