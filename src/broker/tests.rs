//! Whole conversations with a broker on a fake clock.

mod absence;
mod asks;
mod backlog;
mod cycles;
pub mod harness;
mod history;
mod large_groups;
mod limits;
mod mail;
mod mail_limits;
mod named_mailboxes;
mod pi;
mod receipts;
mod relay;
mod routing;
mod steps;
mod supervisor;
mod takeover;
mod unlisted;
