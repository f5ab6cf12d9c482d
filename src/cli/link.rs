//! `intercom link`.

use serde_json::json;

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::{signals, terminal};
use crate::bridge::{self, Access, StreamOptions, machine_name};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom link --nats nats://hub:4222 --machine laptop --group default --group review")]
pub struct Args {
    /// This machine's name, which others see after the @
    #[arg(long, value_name = "NAME", value_parser = machine_name)]
    machine: String,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    stream: StreamOptions,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let machine = &args.machine;
    let groups = context.groups();
    let announce = |server: &str| {
        if context.is_json() {
            _ = terminal::write_json(
                &json!({"machine": machine, "server": server, "groups": groups}),
            );
        } else {
            _ = terminal::say(format_args!(
                "Linked as {machine} through {server}: {}",
                groups.join(", ")
            ));
        }
    };
    Ok(bridge::run(
        &context.env,
        &args.access,
        &args.stream,
        machine,
        &groups,
        announce,
        signals::stop()?,
    )
    .await?)
}
