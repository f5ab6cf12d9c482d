//! The sessions that are on the line now.

use std::collections::BTreeSet;
use std::path::Path;

use super::Report;
use crate::cli::common::options::Context;
use crate::driver::async_client::{BRIDGE_MODEL, Row};
use crate::hosts::process;
use crate::wire::frames::ClientKind;

/// How many sessions a finding names.
const NAMED: usize = 5;

const CLIENTS: [(Option<ClientKind>, &str); 5] = [
    (Some(ClientKind::Native), "on our client"),
    (Some(ClientKind::Reference), "on the reference's client"),
    (Some(ClientKind::Pi), "on pi-intercom's client"),
    (
        Some(ClientKind::Mirrored),
        "on the host's own broker, and mirrored",
    ),
    (None, "on a client that this broker does not name"),
];

/// Whether others see this session now.
pub fn is_present(row: &Row) -> bool {
    row.is_listed && row.connected
}

/// `is_switched` says that Atomic is set up to load our modules.
pub fn check(rows: &[Row], is_switched: bool, context: &Context, report: &mut Report) {
    let present: Vec<_> = rows.iter().filter(|row| is_present(row)).collect();
    for (client, meaning) in CLIENTS {
        let mut users = present.clone();
        users.retain(|row| row.client == client);
        if !users.is_empty() {
            report.fine(
                "sessions",
                format!("{} {meaning}: {}.", users.len(), names(&users)),
            );
        }
    }
    if is_switched {
        check_switch(&present, report);
    }
    if !present.is_empty() {
        check_group(&present, &context.group(), report);
    }
    check_links(rows, report);
}

fn check_switch(present: &[&Row], report: &mut Report) {
    let mut behind = present.to_vec();
    // Any program may speak the reference's frames.
    behind.retain(|row| row.client == Some(ClientKind::Reference) && is_atomic(row.pid));
    if !behind.is_empty() {
        let problem = format!(
            "These sessions of Atomic have not loaded our modules: {}.",
            names(&behind)
        );
        let fix = "Restart them. If that does not help, they are another copy of Atomic: run `intercom setup \
            --extension-dir DIR` with its directory.";
        report.problem("sessions", problem, fix);
    }
}

/// Atomic gives its process a title, in place of its command.
fn is_atomic(pid: i64) -> bool {
    let arguments = u32::try_from(pid)
        .map(process::arguments_of)
        .unwrap_or_default();
    let program = arguments
        .first()
        .and_then(|it| Path::new(it.trim()).file_stem());
    program.is_some_and(|name| name == "atomic" || name == "atomic-rpc")
}

fn check_group(present: &[&Row], own: &str, report: &mut Report) {
    let groups: BTreeSet<_> = present.iter().map(|row| &*row.group).collect();
    if groups.contains(own) {
        return;
    }
    let problem = format!(
        "This shell is in the group {own}, where no session is. The sessions are in: {}.",
        Vec::from_iter(groups).join(", ")
    );
    report.problem(
        "shell",
        problem,
        "Set ATOMIC_INTERCOM_GROUP to their group, or add --group.",
    );
}

fn names(rows: &[&Row]) -> String {
    let named: Vec<_> = rows.iter().take(NAMED).map(|row| row.label()).collect();
    match rows.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn check_links(rows: &[Row], report: &mut Report) {
    for link in rows
        .iter()
        .filter(|row| row.model == BRIDGE_MODEL && !row.is_listed)
    {
        let status = link.status.as_deref().unwrap_or_default();
        let state = format!(
            "{} for the group {} (pid {}): {status}.",
            link.label(),
            link.group,
            link.pid
        );
        if status.starts_with("connected") {
            report.fine("link", state);
        } else {
            report.problem(
                "link",
                state,
                "Start the NATS server, or mend the way to it. The link keeps trying.",
            );
        }
    }
}
