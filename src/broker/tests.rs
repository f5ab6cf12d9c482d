//! Whole conversations with a broker on a fake clock.

pub mod harness;
mod limits;
mod routing;
mod supervisor;
