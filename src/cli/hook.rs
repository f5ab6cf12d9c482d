//! `intercom hook`, which the plugins that setup installs run on each of a session's events.

use std::ffi::OsString;
use std::io::{stdin, stdout};
use std::path::PathBuf;

use clap::ValueEnum as _;

use super::common::failure::Outcome;
use crate::error::{Code, Error};
use crate::hosts::Host;
use crate::hosts::event::Event;
use crate::hosts::hook_socket::{Hook, Mode};
use crate::os::environment::Environment;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  echo '{\"hook_event_name\":\"Stop\"}' | intercom hook claude")]
pub struct Args {
    /// The host that runs it
    #[arg(ignore_case = true)]
    host: Host,
}

impl Args {
    /// The arguments as a plugin gives them, with any agent directory. The full parser would double a hook's time.
    pub fn of_plugin(args: &[OsString]) -> Option<(Self, Option<PathBuf>)> {
        let (command, host, agent_dir) = match args {
            [command, host] => (command, host, None),
            [command, host, flag, dir] if flag == "--agent-dir" => {
                (command, host, Some(dir.into()))
            }
            _ => return None,
        };
        let host = Host::from_str(host.to_str()?, false).ok()?;
        (command == "hook").then_some((Self { host }, agent_dir))
    }
}

pub fn run(args: &Args, env: &Environment) -> Outcome {
    let event = read_event()?;
    // A session whose server is off, or gone, carries on without the line.
    if let Some(hook) = Hook::connect(env, &Mode::Plugin(args.host), &event) {
        _ = hook.relay(&event, stdout());
    }
    Ok(())
}

pub fn read_event() -> Result<Event, Error> {
    Event::read(stdin().lock()).ok_or_else(|| {
        Code::InvalidArgument
            .error("A hook needs the host's event on stdin: JSON with a hook_event_name")
    })
}
