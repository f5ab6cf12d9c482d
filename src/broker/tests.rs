//! Whole conversations with a broker on a fake clock.

mod absence;
mod asks;
mod backlog;
mod companion;
mod cycles;
pub mod harness;
mod history;
mod jetstream;
mod large_groups;
mod limits;
mod mail;
mod mail_limits;
mod named_mailboxes;
mod names;
mod pi;
mod receipts;
mod relay;
mod routing;
mod states;
mod steps;
mod store;
mod supervisor;
mod takeover;
mod team;
mod unlisted;
