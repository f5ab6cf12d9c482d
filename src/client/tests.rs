//! One client on a fake clock, with the broker's frames written out.

mod asks;
mod calls;
mod harness;
mod inbox;
mod life;
mod reply_tracker;
mod send;
mod team;
mod unacked;
