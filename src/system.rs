//! Everything that touches the machine: the environment, files, sockets, processes and clocks.

#[cfg(feature = "cli")]
pub mod adoption;
pub mod clock;
#[cfg(feature = "cli")]
pub mod config;
pub mod connection;
pub mod environment;
pub mod files;
#[cfg(feature = "cli")]
pub mod history;
#[cfg(feature = "cli")]
pub mod line;
pub mod log;
pub mod paths;
mod pump;
#[cfg(feature = "cli")]
pub mod server;
pub mod spawn;
pub mod spawn_lock;
#[cfg(feature = "cli")]
pub mod store;
pub mod transport;
