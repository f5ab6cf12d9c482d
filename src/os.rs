//! What the operating system provides: the environment, files, sockets, processes and clocks.

pub mod broker_lock;
pub mod claim_paths;
pub mod clock;
pub mod environment;
pub mod files;
pub mod log;
pub mod paths;
pub(crate) mod pump;
pub mod reach;
pub mod spawn;
pub mod spawn_lock;
pub mod transport;
