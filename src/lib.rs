//! The line over which coding agents find, message and ask each other.
//!
//! # Layout
//!
//! Outside of tests, each layer uses only those before it. `docs/architecture.md` follows a message through them.
//!
//! - **Wire:** [`wire`] has the frame codec, JSON and strings as JavaScript has them, and a type for each frame.
//! - **Rules:** [`broker`], [`client`] and [`queue`] are state machines. They share [`address`], [`cycle`], [`time`]
//!   and [`error`], and have no I/O, clock, environment or randomness. `broker` and `client` never import each other.
//! - **Operating system:** [`os`] has paths, sockets, processes, files and the clock.
//! - **Drivers:** `server` runs the broker on a socket, and [`driver`] runs a client.
//! - **Front ends:** `node` is the addon (feature `node`). `cli` is the `intercom` executable, and `mcp`, `bridge`,
//!   `mirror` and `setup` are what four of its commands run. They share `hosts`, which knows Claude Code, Codex, Gemini CLI
//!   and opencode, `proxies`, which keeps proxy sessions, and `text`, which words things for people and models (feature `cli`).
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
pub mod hosts;
#[cfg(feature = "cli")]
pub mod mcp;
#[cfg(feature = "cli")]
pub mod mirror;
#[cfg(feature = "cli")]
pub mod proxies;
#[cfg(feature = "cli")]
pub mod server;
#[cfg(feature = "cli")]
pub mod setup;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;
#[cfg(feature = "cli")]
pub mod text;
