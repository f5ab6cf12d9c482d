//! Being told to stop.

use std::io;

use crate::error::Error;

/// Ready at Ctrl-C, or when the process is asked to end. From this call on, neither ends it by itself.
pub fn stop() -> Result<impl Future, Error> {
    listen().map_err(Error::at("handle", "signals".as_ref()))
}

#[cfg(unix)]
fn listen() -> io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    // A write past a file size limit then fails like one to a full disk, instead of ending the process.
    _ = signal(SignalKind::from_raw(signal_hook::consts::SIGXFSZ))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move { tokio::select!(_ = terminate.recv() => (), _ = interrupt.recv() => ()) })
}

#[cfg(windows)]
fn listen() -> io::Result<impl Future> {
    tokio::signal::windows::ctrl_c().map(|mut interrupt| async move { interrupt.recv().await })
}
