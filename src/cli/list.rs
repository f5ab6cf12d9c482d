//! `intercom list`.

use std::collections::BTreeSet;
use std::path::Path;

use comfy_table::{Attribute, Cell, Color, ColumnConstraint, ContentArrangement, Table, presets};
use serde_json::json;

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::terminal::{self, one_line};
use super::common::{message, times};
use crate::address::target::name_key;
use crate::driver::async_client::{Row, Scope};
use crate::wire::frames::ListedMember;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  intercom list\n  intercom list --all --json")]
pub struct Args {
    /// Show every group
    #[arg(long)]
    all: bool,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let client = context.visit(None).await?;
    let scope = if args.all {
        Scope::AllGroups
    } else {
        Scope::OwnGroup
    };
    let rows = client.list(scope).await;
    message::leave(&client).await;
    let mut rows = rows?;
    rows.sort_by(|a, b| a.group.cmp(&b.group));
    if context.is_json() {
        return terminal::write_json(&json!({"sessions": rows}));
    }
    if !terminal::is_terminal() {
        for row in &rows {
            terminal::say(tab_separated(row))?;
        }
        return Ok(());
    }
    if !rows.is_empty() {
        return terminal::write_styled(&table(&rows, scope, &context.env.home()).trim_fmt());
    }
    if args.all {
        return terminal::say("No sessions.");
    }
    terminal::say(format_args!(
        "No sessions in the group \"{}\". --all shows every group.",
        client.identity.group
    ))
}

fn tab_separated(row: &Row) -> String {
    let name = row.name.as_deref().unwrap_or_default();
    let mail = row.held_mail.to_string();
    let columns = [
        name,
        &row.id,
        &row.group,
        &status(row),
        &waits(row),
        &mail,
        &row.cwd,
    ];
    columns.map(one_line).join("\t")
}

/// How much mail is held for a session, and the age of its oldest unread message; blank for none.
pub fn held_mail(row: &Row) -> String {
    match (row.held_mail, row.oldest_unread_ms.map(times::rough)) {
        (0, None) => String::new(),
        (count, None) => count.to_string(),
        (0, Some(age)) => format!("unread ({age})"),
        (count, Some(age)) => format!("{count} ({age})"),
    }
}

pub fn status(row: &Row) -> String {
    if let Some(pool) = &row.pool {
        let free = pool.members.iter().filter(|member| member.free).count();
        return format!("pool · {free} of {} free", pool.members.len());
    }
    if row.connected {
        row.status.clone().unwrap_or_default()
    } else {
        "away".into()
    }
}

/// What a member of a pool is doing.
pub fn member_status(member: &ListedMember) -> String {
    match &member.job {
        Some(job) => {
            let id: String = job.id.chars().take(8).collect();
            format!(
                "job {id} of {} ({})",
                job.from,
                times::elapsed(job.running_ms)
            )
        }
        None if member.free => "free".into(),
        None => "busy".into(),
    }
}

/// Whom a session waits for, and for how long.
pub fn waits(row: &Row) -> String {
    let waits = row.waits_for.iter().map(|wait| {
        let what = if wait.claim.is_some() { "claim, " } else { "" };
        format!(
            "{} ({what}{})",
            wait.label(),
            times::elapsed(wait.waited_ms)
        )
    });
    waits.collect::<Vec<_>>().join(", ")
}

/// The directory, with `~` for the home directory.
pub fn directory(row: &Row, home: &Path) -> String {
    // Every path is inside a home that is the root.
    if home.parent().is_some()
        && let Ok(rest) = Path::new(&row.cwd).strip_prefix(home)
    {
        // `components` drops the separator that an empty `rest` leaves.
        return Path::new("~")
            .join(rest)
            .components()
            .as_path()
            .display()
            .to_string();
    }
    row.cwd.clone()
}

/// Whether some session cannot be addressed by name: it has none, or shares it within its group.
fn needs_ids(rows: &[Row]) -> bool {
    let mut names = BTreeSet::new();
    for row in rows {
        let is_new = names.insert((&row.group, name_key(&row.label().into())));
        if !is_new || row.label() == row.id {
            return true;
        }
    }
    false
}

fn table(rows: &[Row], scope: Scope, home: &Path) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic);
    let headings = [
        "GROUP",
        "NAME",
        "STATUS",
        "WAITS FOR",
        "MAIL",
        "DIRECTORY",
        "ID",
    ];
    table.set_header(headings.map(|heading| Cell::new(heading).add_attribute(Attribute::Dim)));
    for row in rows {
        let cell = |text: &str| Cell::new(one_line(text));
        table.add_row([
            cell(&row.group),
            cell(row.name.as_deref().unwrap_or_default()).add_attribute(Attribute::Bold),
            cell(&status(row)).fg(if row.connected || row.pool.is_some() {
                Color::DarkGreen
            } else {
                Color::DarkGrey
            }),
            cell(&waits(row)).fg(Color::DarkYellow),
            cell(&held_mail(row)).fg(Color::DarkCyan),
            cell(&directory(row, home)),
            cell(&row.id).add_attribute(Attribute::Dim),
        ]);
        for member in row.pool.iter().flat_map(|pool| &pool.members) {
            table.add_row([
                cell(""),
                cell(&format!("└ {}", member.name)),
                cell(&member_status(member)),
            ]);
        }
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        match heading {
            "GROUP" if matches!(scope, Scope::OwnGroup) => {
                column.set_constraint(ColumnConstraint::Hidden)
            }
            "ID" if !needs_ids(rows) => column.set_constraint(ColumnConstraint::Hidden),
            // An id is there to be copied.
            "ID" | "MAIL" => column.set_constraint(ColumnConstraint::ContentWidth),
            _ => column,
        };
    }
    // A terminal that does not know its size says 0.
    if table.width() == Some(0) {
        table.set_content_arrangement(ContentArrangement::Disabled);
    }
    table
}
