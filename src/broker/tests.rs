//! Whole conversations with a broker on a fake clock.

mod absence;
pub mod harness;
mod limits;
mod routing;
mod supervisor;
