//! Whole conversations with a broker on a fake clock.

mod absence;
mod desks;
pub mod harness;
mod limits;
mod routing;
mod supervisor;
