//! `intercom mirror`, which the broker starts. It writes to the broker's log.

use std::path::PathBuf;

use tokio::task::LocalSet;

use super::broker::start_logging;
use super::common::failure::Outcome;
use crate::mirror;
use crate::os::environment::Environment;
use crate::os::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// The other broker's socket
    socket: PathBuf,
}

pub fn run(args: &Args, env: &Environment) -> Outcome {
    start_logging(Paths::of(env).log());
    // Each session of either broker takes a descriptor.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = LocalSet::new().block_on(&super::runtime()?, mirror::run(env, &args.socket));
    if let Err(error) = &outcome {
        tracing::warn!("cannot mirror {}: {error}", args.socket.display());
    }
    Ok(outcome?)
}
