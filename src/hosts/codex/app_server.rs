//! JSON-RPC with Codex's daemon, over a WebSocket on a local socket.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;

use crate::hosts::Host;
use crate::os::environment::Environment;
use crate::os::transport::{self, PlainStream};

const ANSWER_WAIT: Duration = Duration::from_secs(10);

/// A connection to the daemon.
pub struct AppServer {
    socket: WebSocketStream<PlainStream>,
    calls: u64,
    /// Each thread's newest status, if that has not been picked up.
    statuses: HashMap<String, Value>,
}

impl AppServer {
    /// `None` if no daemon runs.
    pub async fn connect(env: &Environment) -> Option<Self> {
        let path = Host::Codex
            .config_dir(env)
            .join("app-server-control/app-server-control.sock");
        let stream = transport::connect_plain(&path).await.ok()?;
        let handshake = tokio_tungstenite::client_async("ws://localhost/", stream);
        let (socket, _) = timeout(ANSWER_WAIT, handshake).await.ok()?.ok()?;
        let mut server = Self {
            socket,
            calls: 0,
            statuses: HashMap::new(),
        };
        let client =
            json!({"clientInfo": {"name": "intercom", "version": env!("CARGO_PKG_VERSION")}});
        server.call("initialize", client).await?;
        server.write(json!({"method": "initialized"})).await?;
        Some(server)
    }

    /// The result, or `None` if there is an error or no answer.
    pub async fn call(&mut self, method: &str, params: Value) -> Option<Value> {
        self.calls += 1;
        let id = self.calls;
        let exchange = async {
            self.write(json!({"id": id, "method": method, "params": params}))
                .await?;
            loop {
                let mut message = self.read().await?;
                if message["id"] == id && message["method"].is_null() {
                    return message.get_mut("result").map(Value::take);
                }
            }
        };
        timeout(ANSWER_WAIT, exchange).await.ok()?
    }

    pub async fn loaded_threads(&mut self) -> Vec<String> {
        let mut list = self
            .call("thread/loaded/list", json!({}))
            .await
            .unwrap_or_default();
        serde_json::from_value(list["data"].take()).unwrap_or_default()
    }

    pub async fn thread(&mut self, id: &str) -> Option<Value> {
        let mut found = self.call("thread/read", json!({"threadId": id})).await?;
        found.get_mut("thread").map(Value::take)
    }

    /// Where the terminal that shows a thread listens. Each offers its threads an MCP server of its own.
    pub async fn terminal_address(&mut self, id: &str) -> Option<SocketAddr> {
        let query =
            json!({"threadId": id, "serverName": "codex_tui", "detail": "toolsAndAuthOnly"});
        let servers = self.call("mcpServerStatus/list", query).await?;
        let url = servers["data"][0]["httpUrl"].as_str()?;
        let address: SocketAddr = url.split('/').nth(2)?.parse().ok()?;
        address.ip().is_loopback().then_some(address)
    }

    /// Waits for a change in a thread's status. `None` if the connection ends.
    pub async fn next_status(&mut self, id: &str) -> Option<Value> {
        loop {
            let status = self.statuses.remove(id);
            self.statuses.clear();
            if status.is_some() {
                return status;
            }
            self.read().await?;
        }
    }

    async fn write(&mut self, message: Value) -> Option<()> {
        self.socket.send(message.to_string().into()).await.ok()
    }

    async fn read(&mut self) -> Option<Value> {
        let frame = self.socket.next().await?.ok()?;
        let message: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
        if message["method"] == "thread/status/changed"
            && let Some(id) = message["params"]["threadId"].as_str()
        {
            self.statuses
                .insert(id.into(), message["params"]["status"].clone());
        }
        Some(message)
    }
}
