//! `intercom cancel`.

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::{message, terminal};
use super::status;
use crate::driver::async_client::NamedMailbox;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  intercom cancel 3f2a9c1e")]
pub struct Args {
    /// The message's id; 8 characters will do
    id: String,
    /// Cancel it only if it was sent under this name
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name)]
    name: Option<String>,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let client = context.visit(args.name.as_deref()).await?;
    let status = client.cancel(&args.id).await;
    message::leave(&client).await;
    let status = status?;
    if context.is_json() {
        terminal::write_json(&status)?;
    }
    status.require_cancelled().map_err(Failure::after_output)?;
    if context.is_json() {
        return Ok(());
    }
    let to = terminal::one_line(status.to.label());
    terminal::write_styled(&format!(
        "The message is {}, and {to} will not read it",
        status::painted(status.state)
    ))
}
