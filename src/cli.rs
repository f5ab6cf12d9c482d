//! The `intercom` executable: one module per command.

mod ask;
mod broker;
mod cancel;
mod claim;
mod common;
mod doctor;
mod hook;
mod inbox;
mod link;
mod list;
mod listen;
mod log;
mod mcp;
mod mirror;
mod notify;
mod reply;
mod send;
mod setup;
mod status;
mod top;
mod wait;

use std::ffi::OsString;
use std::io::stderr;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

pub use self::broker::main as broker_main;
use self::common::failure::{self, Failure, Outcome};
use self::common::options::{Context, Options};
use self::common::terminal::{self, Format};
use crate::error::Error;

/// The line over which coding agents find, message and ask each other.
#[derive(Parser)]
#[command(
    name = "intercom",
    bin_name = "intercom",
    version,
    after_help = "\
Examples:
  intercom list
  intercom send planner \"The nightly build is green\"
  intercom ask planner \"Which branch?\"

Exit codes: 0 done or held, 1 failed, 2 wrong usage, 3 unknown or ambiguous target, 4 timed out"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Show who is there, who waits for whom, and held mail
    List(list::Args),
    /// Send a message
    Send(send::Args),
    /// Ask a question and print the reply
    Ask(ask::Args),
    /// Print messages as they arrive, or have a command answer them
    Listen(listen::Args),
    /// Print and clear the mail that is held for a name
    Inbox(inbox::Args),
    /// Answer a message by its id
    Reply(reply::Args),
    /// Say what has become of a message, or list the unread ones
    Status(status::Args),
    /// Take back a message that has not been read
    Cancel(cancel::Args),
    /// Keep others off some files while a command runs
    Claim(claim::Args),
    /// Show who has claimed which files
    #[command(after_help = "Examples:\n  intercom claims\n  intercom claims --json")]
    Claims,
    /// Wait until a session is there, or is idle
    Wait(wait::Args),
    /// Show what has been said
    Log(log::Args),
    /// Read and answer your mail, and watch sessions, waits and messages live
    #[command(after_help = "Examples:\n  intercom top\n  intercom top --group review")]
    Top,
    /// Serve the line to an agent as MCP tools, on stdin and stdout
    Mcp(mcp::Args),
    /// Tell a session's MCP server of an event; for the plugins that setup installs
    Hook(hook::Args),
    /// Join groups with the same groups on other machines, over NATS
    Link(link::Args),
    /// Put the sessions of every installed host on the line, or take them off it
    Setup(setup::Args),
    /// Say what is in use and what is wrong, with the fix
    Doctor(doctor::Args),
    /// Run the broker in the foreground
    Broker(broker::Args),
    /// Join the broker with the one on another socket; the broker starts this
    #[command(hide = true)]
    Mirror(mirror::Args),
    /// Tell the human of the messages on stdin; the broker starts this
    #[command(hide = true)]
    Notify,
    /// Print completions for a shell
    #[command(after_help = "Examples:\n  intercom completions bash > ~/.intercom-completions.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    // What follows `--` is a text, or another program's.
    let has_flag = |flag: &str| {
        args.iter()
            .take_while(|arg| *arg != "--")
            .any(|arg| arg == flag)
    };
    let is_hook = has_flag("--hook") || args.get(1).is_some_and(|arg| arg == "hook");
    let usage_format = if has_flag("--json") {
        Format::Json
    } else {
        Format::Text
    };
    let parsed = match parse_quickly(args.get(1..).unwrap_or_default()) {
        Some(cli) => Ok(cli),
        None => Cli::try_parse_from(args),
    };
    let code = match parsed {
        Ok(Cli { command, options }) => {
            let format = options.format();
            match run(command, options) {
                Ok(()) => 0,
                Err(failure) => failure.report(format),
            }
        }
        Err(usage) => failure::report_usage(&usage, usage_format),
    };
    // To an agent's host, exit code 2 from a hook means "block".
    if is_hook && code == failure::USAGE {
        return ExitCode::FAILURE;
    }
    ExitCode::from(code)
}

/// The commands whose start is waited for often, in the forms in which programs run them.
fn parse_quickly(args: &[OsString]) -> Option<Cli> {
    if let Some(args) = broker::Args::of_launch(args) {
        return Some(Cli {
            command: Command::Broker(args),
            options: Options::default(),
        });
    }
    let (args, agent_dir) = hook::Args::of_plugin(args)?;
    Some(Cli {
        command: Command::Hook(args),
        options: Options::with_agent_dir(agent_dir),
    })
}

fn run(command: Command, options: Options) -> Outcome {
    if options.group.len() > 1 && !matches!(command, Command::Link(_)) {
        return Err(Failure::Usage("--group can be given only once".into()));
    }
    let context = &Context::new(options)?;
    match command {
        Command::List(args) => block_on(list::run(&args, context)),
        Command::Send(args) => block_on(send::run(args, context)),
        Command::Ask(args) => block_on(ask::run(args, context)),
        Command::Listen(args) => block_on(listen::run(&args, context)),
        Command::Inbox(args) => block_on(inbox::run(&args, context)),
        Command::Reply(args) => block_on(reply::run(args, context)),
        Command::Status(args) => block_on(status::run(&args, context)),
        Command::Cancel(args) => block_on(cancel::run(&args, context)),
        Command::Claim(args) => block_on(claim::run(&args, context)),
        Command::Claims => block_on(claim::list(context)),
        Command::Wait(args) => block_on(wait::run(&args, context)),
        Command::Notify => notify::run(&context.env),
        Command::Log(args) => log::run(&args, context),
        Command::Top => block_on(top::run(context)),
        Command::Mcp(args) => block_on(mcp::run(&args, context)),
        Command::Hook(args) => hook::run(&args, &context.env),
        Command::Link(args) => block_on(link::run(&args, context)),
        Command::Setup(args) => setup::run(&args, context),
        Command::Doctor(args) => doctor::run(&args, context),
        Command::Broker(args) => broker::run(&args, &context.env),
        Command::Mirror(args) => mirror::run(&args, &context.env),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "intercom", &mut script);
            terminal::write_exact(&script)
        }
    }
}

fn runtime() -> Result<Runtime, Error> {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::at("start", "the runtime".as_ref()))
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let warnings = tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_max_level(tracing::Level::WARN);
    warnings
        .without_time()
        .with_target(false)
        .with_level(false)
        .log_internal_errors(false)
        .init();
    let runtime = runtime()?;
    let outcome = runtime.block_on(command);
    // A thread may still be blocked on stdin or stdout.
    runtime.shutdown_background();
    outcome
}
