//! What several commands need.

pub mod failure;
pub mod input;
pub mod message;
pub mod options;
pub mod signals;
pub mod terminal;
pub mod times;
