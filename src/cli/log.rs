//! `intercom log`.

mod ends;
mod mermaid;

use std::time::Duration;

use clap::builder::styling::Style;

use self::ends::Ends;
use self::mermaid::Diagram;
use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{self, BAD, FAINT, GOOD, NAME, WAITING, paint};
use super::common::times;
use super::status;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::server::history::{Entry, Kind, Reader};
use crate::text::local_time;
use crate::time::Millis;

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(100);
pub const HISTORY_IS_OFF: &str = "History is off in config.json.";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom log --since 10m
  intercom log --follow --with planner
  intercom log --mermaid > conversation.mmd")]
pub struct Args {
    /// Show every group
    #[arg(long)]
    all: bool,
    /// Go on printing as things happen
    #[arg(long, short)]
    follow: bool,
    /// Start this long ago, or at this date or time
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    since: Option<Millis>,
    /// Show only what this name or id took part in
    #[arg(long, value_name = "NAME")]
    with: Option<String>,
    /// Print a Mermaid sequence diagram
    #[arg(long, conflicts_with_all = ["follow", "json"])]
    mermaid: bool,
}

pub fn run(args: &Args, context: &Context) -> Outcome {
    if args.mermaid && context.is_json() {
        return Err(Failure::Usage(
            "--mermaid cannot be used with --json".into(),
        ));
    }
    if is_history_off(context) {
        terminal::complain(HISTORY_IS_OFF);
    }
    let group = context.group();
    let mut reader = Reader::new(&Paths::of(&context.env));
    let is_wanted = |entry: &Entry| {
        let takes_part = |name: &str| entry.from.is_called(name) || entry.to.is_called(name);
        let is_about =
            (args.all || entry.group == group) && args.with.as_deref().is_none_or(takes_part);
        entry.at >= args.since.unwrap_or(0) && (is_about || entry.kind == Kind::Gap)
    };
    let mut diagram = if args.mermaid {
        Some(Diagram::begin()?)
    } else {
        None
    };
    let ends = if args.mermaid || context.is_json() {
        Ends::default()
    } else {
        Ends::load(context)
    };
    loop {
        let Some(entry) = reader.read()? else {
            if !args.follow {
                return Ok(());
            }
            std::thread::sleep(POLL);
            continue;
        };
        if !is_wanted(&entry) {
            continue;
        }
        if let Some(diagram) = &mut diagram {
            diagram.add(&entry)?;
        } else if context.is_json() {
            terminal::write_json_line(&entry.line)?;
        } else if let Some(line) = describe(&entry, args) {
            match ends.of(&entry) {
                Some(state) => {
                    terminal::write_styled(&format!("{line} [{}]", status::painted(state)))?
                }
                None => terminal::write_styled(&line)?,
            }
        }
    }
}

pub fn is_history_off(context: &Context) -> bool {
    Config::read(&Config::path_in_force(&context.env))
        .is_ok_and(|config| config.settings().history_bytes == 0)
}

/// What kind of message or refusal an entry is, unless it is a plain message that was delivered.
pub fn tag(entry: &Entry) -> Option<(Style, &'static str)> {
    if let Some(state) = entry.state {
        Some((BAD, state.name()))
    } else if entry.kind == Kind::Refusal {
        Some((BAD, "refused"))
    } else if entry.problem.is_some() {
        Some((BAD, "failed"))
    } else if entry.is_held {
        Some((WAITING, "held"))
    } else if entry.is_ask {
        Some((WAITING, "ask"))
    } else if entry.is_reply {
        Some((GOOD, "reply"))
    } else {
        None
    }
}

/// What a message or a refusal says.
pub fn summary(entry: &Entry) -> String {
    let text = entry.text.trim_end();
    let has_text = !text.is_empty() && entry.problem.as_ref() != Some(&entry.text);
    let mut parts = Vec::new();
    if entry.kind == Kind::End {
        parts.push(format!("[id {}]", entry.id));
    }
    if let Some(problem) = &entry.problem {
        parts.push(problem.clone());
        if has_text {
            parts.push("—".into());
        }
    }
    if has_text {
        parts.push(text.into());
    }
    if entry.is_cut {
        parts.push("… [cut]".into());
    }
    for file in &entry.attachments {
        parts.push(format!("[{}, {} bytes]", file.name, file.bytes));
    }
    parts.join(" ")
}

fn describe(entry: &Entry, args: &Args) -> Option<String> {
    let group = if args.all && entry.kind != Kind::Gap {
        format!(" [{}]", entry.group)
    } else {
        String::new()
    };
    let start = paint(FAINT, &(local_time(entry.at, "%F %T") + &group));
    let from = paint(NAME, entry.from.label());
    Some(match entry.kind {
        Kind::Other => return None,
        Kind::Joined => format!(
            "{start} {from} {}",
            paint(FAINT, &format!("joined from {}", entry.cwd))
        ),
        Kind::Left => format!("{start} {from} {}", paint(FAINT, "left")),
        Kind::Gap => format!(
            "{start} {}",
            paint(BAD, &format!("gap: {} lines are missing", entry.lost))
        ),
        Kind::Message | Kind::Refusal | Kind::End => {
            let tag = match tag(entry) {
                Some((style, tag)) => format!(" ({})", paint(style, tag)),
                None => String::new(),
            };
            // Indented, a text cannot pass for another entry.
            let summary = terminal::printable(&summary(entry)).replace('\n', "\n    ");
            format!(
                "{start} {from} → {}{tag}: {summary}",
                paint(NAME, entry.to.label())
            )
        }
    })
}
