//! `intercom log`.

mod ends;
mod filter;
mod mermaid;
mod problems;
mod running;
pub mod threads;

use std::thread::sleep;
use std::time::Duration;

use clap::builder::styling::Style;

use self::ends::Ends;
use self::filter::Filter;
use self::mermaid::Diagram;
use self::problems::{Problem, Problems};
use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{self, BAD, FAINT, GOOD, NAME, WAITING, paint};
use super::common::times;
use super::status;
use crate::os::paths::Paths;
use crate::server::config::Config;
use crate::server::history::{Entry, Kind, Party, Reader};
use crate::text::local_time;
use crate::time::Millis;

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(100);
/// The same for `--problems`, which asks the broker too.
const PROBLEMS_POLL: Duration = Duration::from_millis(500);
/// Longer than a line takes to reach the file.
const WRITE_DELAY: Duration = Duration::from_millis(250);
pub const HISTORY_IS_OFF: &str = "History is off in config.json.";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom log --since 10m
  intercom log --problems --since yesterday
  intercom log --follow --with planner
  intercom log --mermaid > conversation.mmd")]
pub struct Args {
    /// Show every group
    #[arg(long)]
    all: bool,
    /// Go on printing as things happen
    #[arg(long, short)]
    follow: bool,
    /// Start this long ago, or at a time: 10m, today, yesterday, 9pm, 09:30, 2026-03-01 or epoch seconds
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    since: Option<Millis>,
    /// Show only what this name or id took part in
    #[arg(long, value_name = "NAME")]
    with: Option<String>,
    /// Show only the conversation of this message; 8 characters of its id will do
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// Show only what expired, failed, went unanswered or was braked, and why
    #[arg(long, conflicts_with = "mermaid")]
    problems: bool,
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
    let mut reader = Reader::new(&Paths::of(&context.env));
    let mut entries = reader.read_all()?;
    let mut filter = Filter::new(args, context);
    if let Some(id) = &args.thread {
        // The line of a message that has only just been sent may be yet to come.
        if filter.choose_thread(id, &entries).is_err() {
            sleep(WRITE_DELAY);
            entries.extend(reader.read_all()?);
            filter.choose_thread(id, &entries)?;
        }
    }
    if args.problems {
        return print_problems(entries, reader, filter, args, context);
    }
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
        for entry in entries {
            if !filter.is_in_thread(&entry) || !filter.is_wanted(&entry) {
                continue;
            }
            if let Some(diagram) = &mut diagram {
                diagram.add(&entry)?;
            } else if context.is_json() {
                terminal::write_json_line(&entry.line)?;
            } else if let Some(mut line) = describe(&entry, args) {
                if let Some(state) = ends.of(&entry) {
                    line += &format!(" [{}]", status::painted(state));
                }
                terminal::write_styled(&line)?;
            }
        }
        if !args.follow {
            return Ok(());
        }
        sleep(POLL);
        entries = reader.read_all()?;
    }
}

fn print_problems(
    mut entries: Vec<Entry>,
    mut reader: Reader,
    mut filter: Filter<'_>,
    args: &Args,
    context: &Context,
) -> Outcome {
    let mut problems = Problems::default();
    loop {
        entries.retain(|entry| filter.is_in_thread(entry));
        problems.add(entries);
        // The history has no line for an asker that gives up after its ask was read, so the broker is asked who waits.
        if problems.has_open_asks() {
            match running::awaited_asks(context) {
                Ok(awaited) => {
                    problems.note_awaited(&awaited);
                    // One of the others may have just had its reply.
                    sleep(WRITE_DELAY);
                    let mut later = reader.read_all()?;
                    later.retain(|entry| filter.is_in_thread(entry));
                    problems.add(later);
                }
                Err(_) if args.follow => {}
                Err(why) => {
                    terminal::complain(format_args!("unanswered asks may be missing: {why}"))
                }
            }
        }
        for problem in problems.take() {
            if !filter.is_wanted(&problem.entry) {
                continue;
            }
            if context.is_json() {
                terminal::write_json_line(&problem.to_json())?;
            } else if let Some(line) = describe_problem(&problem, args) {
                terminal::write_styled(&line)?;
            }
        }
        if !args.follow {
            return Ok(());
        }
        sleep(PROBLEMS_POLL);
        entries = reader.read_all()?;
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
    } else if entry.is_braked {
        Some((WAITING, "braked"))
    } else if entry.is_held {
        Some((WAITING, "held"))
    } else if entry.is_ask {
        Some((WAITING, "ask"))
    } else if entry.reply_to.is_some() {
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
    let start = start(entry, args);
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
            let said = said(&entry.from, &entry.to, tag(entry), &summary(entry));
            format!("{start} {said}")
        }
    })
}

fn describe_problem(problem: &Problem, args: &Args) -> Option<String> {
    let Some(cause) = &problem.cause else {
        return describe(&problem.entry, args);
    };
    let mut summary = cause
        .reason
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    if !cause.id.is_empty() {
        summary = format!("[id {}] {summary}", cause.id);
    }
    if !cause.excerpt.is_empty() {
        summary += &format!(" — {}", cause.excerpt);
    }
    let said = said(&cause.from, &cause.to, Some((BAD, cause.name)), &summary);
    Some(format!("{} {said}", start(&problem.entry, args)))
}

/// The time, and the group if there are several.
fn start(entry: &Entry, args: &Args) -> String {
    let mut start = local_time(entry.at, "%F %T");
    if args.all && entry.kind != Kind::Gap {
        start += &format!(" [{}]", entry.group);
    }
    paint(FAINT, &start)
}

fn said(from: &Party, to: &Party, tag: Option<(Style, &str)>, summary: &str) -> String {
    let tag = match tag {
        Some((style, tag)) => format!(" ({})", paint(style, tag)),
        None => String::new(),
    };
    // Indented, a text cannot pass for another entry.
    let summary = terminal::printable(summary).replace('\n', "\n    ");
    let [from, to] = [from, to].map(|party| paint(NAME, party.label()));
    format!("{from} → {to}{tag}: {summary}")
}
