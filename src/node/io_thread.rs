//! The one thread that reads for all clients of a process. It starts with the first connection.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle};

use crate::error::{Code, Error};

static RUNTIME: OnceLock<Handle> = OnceLock::new();

pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
    if RUNTIME.get().is_none() {
        start().map_err(|cause| {
            Code::Io(cause.kind()).error(format!("Cannot start the I/O thread: {cause}"))
        })?;
    }
    RUNTIME.wait().spawn(task);
    Ok(())
}

fn start() -> io::Result<()> {
    let runtime = Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .max_blocking_threads(4)
        .build()?;
    let thread = std::thread::Builder::new()
        .name("intercom-io".into())
        .spawn(move || {
            // Two workers may get here at once. The loser's thread just ends.
            if RUNTIME.set(runtime.handle().clone()).is_ok() {
                runtime.block_on(std::future::pending::<()>());
            }
        });
    thread.map(drop)
}
