//! Starting `intercom notify` for the messages that come for the human. It is a process of its own, so that neither a
//! slow command nor a desktop's library is in the broker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write as _;
use std::process::Stdio;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::own_command::own_command;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::wire::MIB;
use crate::wire::write::Json;

/// With this much waiting for a slow command, the oldest are not announced. Their messages stay in the mailbox.
const MAX_WAITING_BYTES: usize = 64 * MIB;

#[derive(Default)]
pub struct Alerts {
    waiting: RefCell<VecDeque<Json>>,
    has_more: Notify,
}

impl Alerts {
    pub fn add(&self, alert: Json) {
        let mut waiting = self.waiting.borrow_mut();
        waiting.push_back(alert);
        while waiting.iter().map(|it| it.as_bytes().len()).sum::<usize>() > MAX_WAITING_BYTES {
            waiting.pop_front();
        }
        self.has_more.notify_one();
    }

    /// Runs one process at a time, each for all that has come meanwhile.
    pub async fn announce(&self, env: &Environment) -> &'static str {
        loop {
            self.has_more.notified().await;
            if let Some(mut process) = self.hand_over(env).await {
                _ = spawn_blocking(move || process.wait()).await;
            }
        }
    }

    /// Starts the process for what is waiting, if anything is. It outlives the broker if need be.
    pub async fn hand_over(&self, env: &Environment) -> Option<std::process::Child> {
        let alerts = self.waiting.take();
        if alerts.is_empty() {
            return None;
        }
        let command = own_command(env);
        let start = move || {
            let mut process = command?
                .arg("notify")
                .stdin(Stdio::piped())
                .spawn()
                .map_err(Error::at("start", "intercom notify".as_ref()))?;
            let mut input = process.stdin.take().expect("stdin is piped");
            for alert in alerts {
                _ = input.write_all(alert.as_bytes());
            }
            Ok::<_, Error>(process)
        };
        let started = spawn_blocking(start).await.ok()?;
        started.inspect_err(|why| tracing::warn!("{why}")).ok()
    }
}
