//! Everything that touches the machine: the environment, files, sockets, processes and clocks.

pub mod clock;
#[cfg(feature = "cli")]
pub mod config;
pub mod connection;
pub mod environment;
pub mod files;
pub mod log;
pub mod paths;
mod pump;
#[cfg(feature = "cli")]
pub mod server;
pub mod spawn;
mod spawn_lock;
pub mod transport;
