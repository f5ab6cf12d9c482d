//! `intercom doctor`. It changes nothing and starts no broker.

mod broker;
mod config;
mod directory;
mod host;
mod installation;
mod mail;
mod plugins;
mod processes;
mod sessions;

use std::fmt::Display;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal;
use crate::os::log;
use crate::os::paths::Paths;

const LOG_LINES: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  intercom doctor\n  intercom doctor --json")]
pub struct Args {
    /// The intercom extension to check, instead of that of the `atomic` on PATH
    #[arg(long, value_name = "DIR")]
    extension_dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Finding {
    topic: &'static str,
    ok: bool,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// It is no problem, and may not be what the user wants either.
    #[serde(skip)]
    is_note: bool,
}

impl Finding {
    fn new(topic: &'static str, message: impl Display) -> Self {
        Self {
            topic,
            ok: true,
            message: message.to_string(),
            fix: None,
            is_note: false,
        }
    }

    fn print(&self) {
        let verdict = match (self.ok, self.is_note) {
            (false, _) => "PROBLEM",
            (true, true) => "note",
            (true, false) => "ok",
        };
        say(format_args!(
            "{verdict:<8} {:<10} {}",
            self.topic, self.message
        ));
        if let Some(fix) = &self.fix {
            say(format_args!("{:<19} Fix: {fix}", ""));
        }
    }
}

#[derive(Default)]
struct Report {
    findings: Vec<Finding>,
    /// The titles of the hosts that are installed and not set up.
    unset_hosts: Vec<&'static str>,
}

impl Report {
    fn fine(&mut self, topic: &'static str, message: impl Display) {
        self.findings.push(Finding::new(topic, message));
    }

    fn note(&mut self, topic: &'static str, message: impl Display) {
        self.findings.push(Finding {
            is_note: true,
            ..Finding::new(topic, message)
        });
    }

    fn not_set_up(&mut self, topic: &'static str, host: &'static str, message: impl Display) {
        self.unset_hosts.push(host);
        self.note(topic, message);
    }

    fn problem(&mut self, topic: &'static str, message: impl Display, fix: impl Display) {
        self.findings.push(Finding {
            ok: false,
            fix: Some(fix.to_string()),
            ..Finding::new(topic, message)
        });
    }
}

pub fn run(args: &Args, context: &Context) -> Outcome {
    let env = &context.env;
    let paths = Paths::of(env);
    let tail = log::tail(&paths.log(), log::MAX_BYTES as u64);
    let tail: Vec<&str> = tail
        .lines()
        .skip(tail.lines().count().saturating_sub(LOG_LINES))
        .collect();
    let mut report = Report::default();
    let is_switched = installation::check(env, args.extension_dir.as_deref(), &mut report);
    directory::check(&paths, &mut report);
    let line = broker::check(&paths, &mut report);
    processes::check(env, &line, &mut report);
    sessions::check(
        &line.rows.unwrap_or_default(),
        is_switched,
        context,
        &mut report,
    );
    mail::check(&paths, line.mail_problem, &mut report);

    let problems = report.findings.iter().filter(|finding| !finding.ok).count();
    if context.is_json() {
        let version = env!("CARGO_PKG_VERSION");
        let log = json!({"path": paths.log().to_string_lossy(), "tail": tail});
        _ = terminal::write_json(
            &json!({"ok": problems == 0, "version": version, "findings": report.findings, "log": log}),
        );
    } else {
        for finding in &report.findings {
            finding.print();
        }
        if !tail.is_empty() {
            say(format_args!(
                "\nThe end of {}:\n  {}",
                paths.log().display(),
                tail.join("\n  ")
            ));
        }
        say(match problems {
            0 => "\nNo problems found.".into(),
            1 => "\n1 problem found.".into(),
            _ => format!("\n{problems} problems found."),
        });
        if !report.unset_hosts.is_empty() {
            say(format_args!(
                "Not set up: {}.",
                report.unset_hosts.join(", ")
            ));
        }
    }
    if problems == 0 {
        Ok(())
    } else {
        Err(Failure::Quiet(1))
    }
}

/// The exit code tells of problems even if nobody reads about them.
fn say(line: impl Display) {
    _ = terminal::say(line);
}
