//! What several commands need.

pub mod bin;
pub mod exec;
pub mod failure;
pub mod input;
pub mod message;
pub mod options;
#[cfg_attr(unix, path = "common/processes/unix.rs")]
#[cfg_attr(windows, path = "common/processes/windows.rs")]
pub mod processes;
pub mod signals;
pub mod terminal;
pub mod times;
