//! Whole conversations with a broker on a fake clock.

mod absence;
mod asks;
mod desks;
pub mod harness;
mod hidden;
mod limits;
mod mail;
mod mail_limits;
mod pi;
mod receipts;
mod rings;
mod routing;
mod steps;
mod supervisor;
