//! `intercom doctor`. It changes nothing and starts no broker.

mod broker;
mod installation;
mod plugins;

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
}

impl Finding {
    fn print(&self) {
        let verdict = if self.ok { "ok" } else { "PROBLEM" };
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
struct Report(Vec<Finding>);

impl Report {
    fn fine(&mut self, topic: &'static str, message: impl Display) {
        self.0.push(Finding {
            topic,
            ok: true,
            message: message.to_string(),
            fix: None,
        });
    }

    fn problem(&mut self, topic: &'static str, message: impl Display, fix: impl Display) {
        self.0.push(Finding {
            topic,
            ok: false,
            message: message.to_string(),
            fix: Some(fix.to_string()),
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
    installation::check(env, args.extension_dir.as_deref(), &mut report);
    broker::check(env, &mut report);

    let problems = report.0.iter().filter(|finding| !finding.ok).count();
    if context.is_json() {
        let version = env!("CARGO_PKG_VERSION");
        let log = json!({"path": paths.log().to_string_lossy(), "tail": tail});
        _ = terminal::write_json(
            &json!({"ok": problems == 0, "version": version, "findings": report.0, "log": log}),
        );
    } else {
        for finding in &report.0 {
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
