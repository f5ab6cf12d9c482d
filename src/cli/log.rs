//! `intercom log`.

mod mermaid;

use std::time::Duration;

use clap::builder::styling::Style;

use self::mermaid::Diagram;
use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{self, BAD, FAINT, GOOD, NAME, WAITING, paint};
use super::common::times;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::server::history::{Entry, Kind, Reader};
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
    if args.mermaid && context.json {
        return Err(Failure::Usage(
            "--mermaid cannot be used with --json".into(),
        ));
    }
    if is_history_off(context) {
        terminal::complain(HISTORY_IS_OFF);
    }
    let (group, mut reader) = (context.group(), Reader::new(&Paths::of(&context.env)));
    let is_wanted = |entry: &Entry| {
        let takes_part = |name: &str| entry.from.is_called(name) || entry.to.is_called(name);
        let is_about =
            (args.all || entry.group == group) && args.with.as_deref().is_none_or(takes_part);
        entry.at >= args.since.unwrap_or(0) && (is_about || entry.kind == Kind::Gap)
    };
    let mut diagram = args.mermaid.then(Diagram::begin).transpose()?;
    loop {
        match (reader.read()?, &mut diagram) {
            (Some(entry), _) if !is_wanted(&entry) => {}
            (Some(entry), Some(diagram)) => diagram.add(&entry)?,
            (Some(entry), None) if context.json => terminal::write_json_line(&entry.line)?,
            (Some(entry), None) => {
                describe(&entry, args.all).map_or(Ok(()), |line| terminal::write_styled(&line))?
            }
            (None, _) if args.follow => std::thread::sleep(POLL),
            (None, _) => return Ok(()),
        }
    }
}

pub fn is_history_off(context: &Context) -> bool {
    Config::read(&Config::path_in_force(&context.env))
        .is_ok_and(|config| config.settings().history_bytes == 0)
}

/// What kind of message or refusal an entry is, unless it is a plain message that was delivered.
pub fn tag(entry: &Entry) -> Option<(Style, &'static str)> {
    Some(match entry {
        Entry {
            kind: Kind::Refusal,
            ..
        } => (BAD, "refused"),
        Entry {
            problem: Some(_), ..
        } => (BAD, "failed"),
        Entry { is_held: true, .. } => (WAITING, "held"),
        Entry { is_ask: true, .. } => (WAITING, "ask"),
        Entry { is_reply: true, .. } => (GOOD, "reply"),
        _ => return None,
    })
}

/// What a message or a refusal says.
pub fn summary(entry: &Entry) -> String {
    let text = Some(entry.text.trim_end())
        .filter(|text| !text.is_empty() && Some(&entry.text) != entry.problem.as_ref());
    let parts = [entry
        .problem
        .as_ref()
        .map(|problem| format!("{problem}{}", if text.is_some() { " —" } else { "" }))];
    let parts = parts
        .into_iter()
        .chain([
            text.map(String::from),
            entry.is_cut.then(|| "… [cut]".into()),
        ])
        .flatten();
    let files = entry
        .attachments
        .iter()
        .map(|file| format!("[{}, {} bytes]", file.name, file.bytes));
    parts.chain(files).collect::<Vec<_>>().join(" ")
}

fn describe(entry: &Entry, has_groups: bool) -> Option<String> {
    let group = if has_groups && entry.kind != Kind::Gap {
        format!(" [{}]", entry.group)
    } else {
        String::new()
    };
    let (start, from) = (
        paint(FAINT, &(times::local(entry.at, "%F %T") + &group)),
        paint(NAME, entry.from.label()),
    );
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
        Kind::Message | Kind::Refusal => {
            let tag = tag(entry)
                .map(|(style, tag)| format!(" ({})", paint(style, tag)))
                .unwrap_or_default();
            // Indented, a text cannot pass for another entry.
            let summary = terminal::printable(&summary(entry)).replace('\n', "\n    ");
            format!(
                "{start} {from} → {}{tag}: {summary}",
                paint(NAME, entry.to.label())
            )
        }
    })
}
