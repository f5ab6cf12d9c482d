//! Whole conversations between bridges, on a fake clock.

pub mod fixtures;
mod fleet;
mod held;
mod messages;
mod presence;
mod world;
