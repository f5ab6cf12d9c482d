//! `intercom claim`, and `intercom claims`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::json;

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::processes::Processes;
use super::common::terminal::{self, FAINT, NAME, one_line, paint};
use super::common::{bin, message, times};
use crate::address::target::label;
use crate::driver::async_client::{AsyncClient, NamedMailbox};
use crate::error::Error;
use crate::os::{claim_paths, clock};
use crate::wire::frames::HeldClaim;

/// How much of the command stands in for a reason that is not given.
const REASON_CHARS: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom claim Cargo.lock --as ci --wait 10m -- cargo update
  intercom claim 'src/**/*.ts' docs --reason 'Formatting' -- npm run format")]
pub struct Args {
    /// Files, directories, or globs in quotes
    #[arg(required = true, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<String>,
    /// What others are told [default: the command]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The name to claim under; a session with that name may still edit the files [default: cli]
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name)]
    name: Option<String>,
    /// If they are claimed, wait this long for them
    #[arg(long, value_name = "TIME", value_parser = times::span)]
    wait: Option<Duration>,
    /// The command, which runs while they are held
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let paths = claim_paths::of_claim(&args.paths, Path::new("."), &context.env)?;
    let client = context.visit(args.name.as_deref()).await?;
    let status = tokio::select! {
        status = run_holding(&client, paths, args) => status.map_err(Failure::from),
        () = bin::gone() => Err(Failure::INTERRUPTED),
    };
    message::leave(&client).await;
    match exit_code(status?) {
        0 => Ok(()),
        code => Err(Failure::Quiet(code)),
    }
}

pub async fn list(context: &Context) -> Outcome {
    let client = context.visit(None).await?;
    let claims = client.claims().await;
    message::leave(&client).await;
    let claims = claims?;
    if context.is_json() {
        return terminal::write_json(&json!({"claims": claims}));
    }
    if claims.is_empty() && terminal::is_terminal() {
        return terminal::say("No file is claimed.");
    }
    claims.iter().try_for_each(print)
}

async fn run_holding(
    client: &AsyncClient,
    paths: Vec<String>,
    args: &Args,
) -> Result<ExitStatus, Error> {
    let reason = args.reason.clone().unwrap_or_else(|| {
        let command = args.command.join(" ".as_ref());
        command
            .to_string_lossy()
            .chars()
            .take(REASON_CHARS)
            .collect()
    });
    client
        .claim(paths, reason, args.wait.unwrap_or_default())
        .await?;
    tokio::select! {
        status = Processes::run(&args.command) => status.map_err(Error::at("run", args.command[0].as_ref())),
        why = client.claim_lost() => Err(why.code.error(format!("The claim is lost, so the command was killed. {why}"))),
    }
}

/// As a shell gives it.
fn exit_code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status
        .code()
        .and_then(|code| code.try_into().ok())
        .unwrap_or(1)
}

fn print(
    HeldClaim {
        claim,
        holder,
        since,
    }: &HeldClaim,
) -> Outcome {
    let holder = label(holder.name.as_deref(), &holder.id);
    if !terminal::is_terminal() {
        let line =
            |path: &String| terminal::say([path, holder, &claim.reason].map(one_line).join("\t"));
        return claim.paths.iter().try_for_each(line);
    }
    let age = times::elapsed(clock::now().unix.saturating_sub(*since));
    let heading = format!(
        "{} {}",
        paint(NAME, holder),
        paint(FAINT, &format!("({age})"))
    );
    terminal::write_styled(&format!("{heading} {}", one_line(&claim.reason)))?;
    let line = |path: &String| terminal::say(format_args!("  {}", one_line(path)));
    claim.paths.iter().try_for_each(line)
}
