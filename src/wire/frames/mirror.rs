//! What passes between the broker and the mirror, and what shows that a host needs a broker of its own.

use crate::wire::write::{ToJson, write_frame};

/// The frames that the client of an Atomic after 0.9.15 sends without asking whether its broker knows them.
const NEWER_HOST_FRAMES: [&str; 9] = [
    "broker_status",
    "shutdown",
    "join_group",
    "leave_group",
    "list_groups",
    "reserve_restoring_recipient",
    "release_restoring_recipient",
    "register_pending_stage_route",
    "register_live_workflow_stage_route",
];

/// The type of a frame, if only a newer host sends it.
pub(in crate::wire) fn newer_host_frame(kind: &[u8]) -> Option<&'static str> {
    NEWER_HOST_FRAMES
        .into_iter()
        .find(|newer| newer.as_bytes() == kind)
}

/// `synced`: the mirror has brought up to date every group that was in its last listing.
pub struct Synced;

impl ToJson for Synced {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "synced", |_| {});
    }
}
