//! The terminal in which a Codex thread is shown. The daemon keeps a thread for a minute after that has gone, and
//! tells nobody, so its port is watched instead.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;

use crate::hosts::process;
use crate::os::environment::Environment;

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// A terminal's process, known by the loopback port on which it listens.
pub struct Terminal {
    address: SocketAddr,
    /// Carries nothing, and ends when the terminal does.
    connection: Option<TcpStream>,
}

impl Terminal {
    pub fn at(address: SocketAddr) -> Self {
        Self {
            address,
            connection: None,
        }
    }

    /// The terminals that run on this machine, each with its pid.
    pub fn all() -> Vec<(Self, u32)> {
        let is_terminal = |it: &listeners::Listener| {
            it.process.name.starts_with("codex")
                && it.state == listeners::SocketState::Listen
                && it.socket.ip().is_loopback()
        };
        let found = listeners::get_all()
            .unwrap_or_default()
            .into_iter()
            .filter(is_terminal);
        found
            .map(|it| (Self::at(it.socket), it.process.pid))
            .collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The variables with which it was started.
    pub fn environment(&self) -> Environment {
        match listeners::get_process_by_port(self.address.port(), listeners::Protocol::TCP) {
            Ok(owner) => process::environment_of(owner.pid),
            Err(_) => Environment::default(),
        }
    }

    pub async fn is_open(&self) -> bool {
        TcpStream::connect(self.address).await.is_ok()
    }

    /// Waits until it has gone.
    pub async fn closed(&mut self) {
        loop {
            if let Some(connection) = &mut self.connection {
                // It may also hang up because nothing is said.
                _ = connection.read_to_end(&mut Vec::new()).await;
                self.connection = None;
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
            match TcpStream::connect(self.address).await {
                Ok(connection) => self.connection = Some(connection),
                Err(_) => return,
            }
        }
    }
}
