//! Noticing the death of npm's `intercom` bin, a script that cannot pass a SIGKILL on to its child.

/// Ready once the bin that started this process has gone. Never ready if something else started it.
#[cfg(unix)]
pub fn gone() -> impl Future<Output = ()> {
    use std::os::unix::process::parent_id;
    const CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

    let parent = parent_id();
    let is_bin = std::env::var("INTERCOM_NATIVE_BIN_PID") == Ok(parent.to_string());
    async move {
        if !is_bin {
            return std::future::pending().await;
        }
        while parent_id() == parent {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

/// Never ready, since Node ends its children itself on Windows.
#[cfg(windows)]
pub fn gone() -> impl Future<Output = ()> {
    std::future::pending()
}
