//! Whole conversations with a broker on a fake clock.

mod absence;
mod asks;
mod backlog;
mod crowd;
mod desks;
pub mod harness;
mod hidden;
mod history;
mod limits;
mod mail;
mod mail_limits;
mod pi;
mod receipts;
mod remote;
mod rings;
mod routing;
mod steps;
mod succession;
mod supervisor;
