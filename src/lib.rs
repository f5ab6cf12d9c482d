//! The line over which coding agents find, message and ask each other.
//!
//! # Layout
//!
//! Each layer uses only those above it in this list.
//!
//! - **Wire:** [`wire`] holds the frame codec, JSON and strings as JavaScript has them, and the frame types.
//! - **Rules:** [`broker`], [`client`], [`queue`] and [`address`], with [`time`] and [`error`]. They have no I/O,
//!   clock, environment or randomness. `broker` and `client` never import each other.
//! - **System:** [`system`] holds paths, sockets, processes and files, and the drivers of the two state machines.
//! - **Front ends:** `node` (feature `node`) is the addon. `cli` is the `intercom` executable, and `mcp` and `link` are
//!   what two of its commands run (feature `cli`).
//!
//! The crate is not published, and its Rust items are no stable interface.

pub mod address;
pub mod broker;
pub mod client;
pub mod cycle;
pub mod driver;
pub mod error;
pub mod node;
pub mod os;
pub mod queue;
pub mod time;
pub mod wire;

#[cfg(feature = "cli")]
pub mod bridge;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
pub mod mcp;
#[cfg(feature = "cli")]
pub mod server;
#[cfg(feature = "cli")]
pub mod setup;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
