//! The addon. It only converts: the rules are in the layers below, and `js/` holds what must be JavaScript.
//!
//! Nothing here calls JavaScript while it borrows its object, every export catches panics, and nothing prints.

mod address;
mod client;
mod convert;
mod io_thread;
mod paths;
mod queue;
mod reply_tracker;
mod spawn;
