//! `intercom inbox --wait` as a hook of Claude Code, which wakes the session when it ends with mail.
//!
//! Claude Code starts one at the end of each turn and never ends any, so each ends by itself.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::hook;
use crate::cli::common::options::Context;
use crate::driver::async_client::AsyncClient;
use crate::error::{Code, Error};
use crate::hosts::hook_socket::{Address, Mode};
use crate::hosts::process;

const POLL: Duration = Duration::from_millis(500);

/// This process, as the newest of a session's waiting hooks.
pub struct WakeHook {
    host: u32,
    /// Holds the newest one's pid.
    file: PathBuf,
}

impl WakeHook {
    /// `None` unless Claude Code has started this process as a hook. Fails if the name is another session's.
    pub async fn start(
        client: &AsyncClient,
        name: &str,
        context: &Context,
    ) -> Result<Option<Self>, Error> {
        let wake_hook = Self::register(name, context);
        if wake_hook.is_some() && hook::is_taken(client, None).await? {
            return Err(Code::IdInUse.error("Another session has that name"));
        }
        Ok(wake_hook)
    }

    /// Waits for `mail`, unless the host goes or a later hook comes.
    pub async fn while_needed<T>(&self, mail: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            mail = mail => Ok(mail),
            why = self.outdated() => Err(why),
        }
    }

    fn register(name: &str, context: &Context) -> Option<Self> {
        // Its shell tool does not get this variable.
        context.env.get("CLAUDE_PROJECT_DIR")?;
        let host = context.env.get("CLAUDE_PID")?.to_str()?.parse().ok()?;
        let address = Address::of_process(&context.env, &Mode::Named(context.mailbox(name)), host);
        let file = address.file("waiter");
        address.create_dir().ok()?;
        fs::write(&file, std::process::id().to_string()).ok()?;
        Some(Self { host, file })
    }

    async fn outdated(&self) -> Error {
        loop {
            tokio::time::sleep(POLL).await;
            if !process::is_running(self.host) {
                return Code::Aborted.error("The host has gone");
            }
            if fs::read_to_string(&self.file).is_ok_and(|pid| pid != std::process::id().to_string())
            {
                return Code::Aborted.error("A later hook waits for the mail now");
            }
        }
    }
}
