//! `intercom mcp`.

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::signals;
use crate::driver::async_client::NamedMailbox;
use crate::hosts::Host;
use crate::hosts::hook_socket::Mode;
use crate::os::environment::Environment;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  intercom mcp --as reviewer\n  intercom mcp --host claude")]
pub struct Args {
    /// The name under which to get messages; the same from any directory
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name, required_unless_present = "host")]
    name: Option<String>,
    /// Run as part of the plugin that setup gives this host, under a name of the session's own
    #[arg(long, conflicts_with = "name", ignore_case = true)]
    host: Option<Host>,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let mode = match (args.host, &args.name) {
        (Some(host), _) => Mode::Plugin(host),
        (None, name) => Mode::Named(context.mailbox(name.as_deref().unwrap_or_default())),
    };
    let own = context.clone();
    let group_of = Box::new(move |shell: &Environment| own.group_in(shell));
    crate::mcp::serve(context.env.clone(), mode, group_of, signals::stop()?).await?;
    Ok(())
}
