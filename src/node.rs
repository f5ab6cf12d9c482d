//! The addon. It only converts: the rules are in the layers below, and `js/` holds what must be JavaScript.
//!
//! Nothing here calls JavaScript while it borrows its object, every export catches panics, and nothing prints.

pub mod calls;

// napi registers no exports in a test build, and these are tested from JavaScript.
#[cfg(all(feature = "node", not(test)))]
mod address;
#[cfg(all(feature = "node", not(test)))]
mod client;
#[cfg(all(feature = "node", not(test)))]
mod convert;
#[cfg(all(feature = "node", not(test)))]
mod io_thread;
#[cfg(all(feature = "node", not(test)))]
mod paths;
#[cfg(all(feature = "node", not(test)))]
mod queue;
#[cfg(all(feature = "node", not(test)))]
mod reply_tracker;
#[cfg(all(feature = "node", not(test)))]
mod spawn;
