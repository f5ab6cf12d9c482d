//! Finding out who has the host's socket.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::time::timeout;
use uuid::Uuid;

use crate::os::paths::Paths;
use crate::os::{reach, spawn_lock, transport};
use crate::wire::broker_frame::{BrokerFrame, Stage};
use crate::wire::codec::{self, FrameReader};
use crate::wire::frames::{HelloRecord, RegisterFrame, SessionInfo};
use crate::wire::write::Json;
use crate::wire::{MAX_SESSION_BYTES, json};

/// The name and the group of our sessions that only look at another broker.
pub const OBSERVER: &str = "intercom-native";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    /// Nothing takes a connection.
    Nobody,
    /// The reference's broker, or pi's.
    Host,
    /// The broker of a host that names a protocol version.
    NewerHost,
    /// Our broker from before it had a socket of its own. It uses the store, and takes no lock.
    EarlierRelease,
    /// Something takes connections, and does not answer.
    Silent,
    /// It is another user's or another directory's, or it takes no session of ours.
    Stranger,
}

/// Registers for a moment, as only the answer to that tells one broker from another.
pub async fn identify(socket: &Path) -> Occupant {
    match timeout(ANSWER_TIMEOUT, register(socket)).await {
        Ok(Ok(occupant)) => occupant,
        Ok(Err(error)) if transport::means_nobody(&error) => Occupant::Nobody,
        Ok(Err(_)) => Occupant::Stranger,
        Err(_) => Occupant::Silent,
    }
}

/// Whether the broker of a host's socket that takes no connection has died. Only on Linux does a full queue look
/// different, so elsewhere its process must be gone, or have been our last broker.
pub fn is_proven_dead(paths: &Paths) -> bool {
    let Some(pid) = reach::read_pid(&paths.host_pid()) else {
        return true;
    };
    cfg!(target_os = "linux")
        || !paths.host_socket().exists()
        || reach::read_pid(&paths.pid()) == Some(pid)
        || !spawn_lock::is_running(pid)
}

/// A directory in which anybody may have put a socket is not trusted with messages.
#[cfg(unix)]
pub fn is_private(socket: &Path) -> bool {
    use std::os::unix::fs::MetadataExt as _;
    let Some(Ok(dir)) = socket.parent().map(std::fs::symlink_metadata) else {
        return false;
    };
    dir.is_dir() && dir.uid() == rustix::process::getuid().as_raw() && dir.mode() & 0o077 == 0
}

/// A pipe is in no directory.
#[cfg(windows)]
pub fn is_private(_: &Path) -> bool {
    true
}

async fn register(socket: &Path) -> io::Result<Occupant> {
    let mut stream = transport::connect_plain(socket).await?;
    let session = Json::of(SessionInfo {
        name: Some(OBSERVER.into()),
        group: OBSERVER.into(),
        ..SessionInfo::default()
    });
    let key = Uuid::new_v4().to_string().into();
    let frame = RegisterFrame {
        session: &session,
        claim: None,
        owner_token: None,
        native: Some(HelloRecord {
            key: &key,
            resume: None,
            is_unlisted: true,
            mailbox_group: None,
            is_bridge: false,
            proxy_for: None,
            companion_of: None,
            is_mirror: false,
            is_mirrored: false,
        }),
    };
    let mut bytes = Vec::new();
    codec::append(&mut bytes, frame);
    stream.write_all(&bytes).await?;

    let mut reader = FrameReader::new(MAX_SESSION_BYTES);
    loop {
        if let Some(payload) = reader.peek().map_err(io::Error::other)? {
            return Ok(occupant_of(&json::decode(payload)));
        }
        if stream.read_buf(reader.input()).await? == 0 {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
    }
}

fn occupant_of(answer: &str) -> Occupant {
    let Ok(BrokerFrame::Registered(registered)) = BrokerFrame::parse(answer, Stage::Registering)
    else {
        return Occupant::Stranger;
    };
    match registered.native {
        Some(about) if about.knows_states => Occupant::Stranger,
        Some(_) => Occupant::EarlierRelease,
        None if registered.names_protocol => Occupant::NewerHost,
        None => Occupant::Host,
    }
}
