//! How sessions are named and found. The broker and the addon apply the same rules.

pub mod glob;
pub mod group;
pub mod presence;
pub mod spelling;
pub mod target;
#[cfg(test)]
mod tests;
