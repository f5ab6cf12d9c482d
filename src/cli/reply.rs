//! `intercom reply`.

use super::common::failure::Outcome;
use super::common::input::Content;
use super::common::message;
use super::common::options::Context;
use super::send;
use crate::driver::async_client::{AsyncClient, Identity, NamedMailbox};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom reply 3f2a9c1e \"Yes, ship it\"
  intercom reply 3f2a9c1e --error \"I have no access to that\"")]
pub struct Args {
    /// The message's id, as inbox or listen printed it; 8 characters will do
    id: String,
    #[command(flatten)]
    content: Content,
    /// The name that got the message, if several did
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name)]
    name: Option<String>,
    /// The message's sender, if several used its id
    #[arg(long, value_name = "SENDER")]
    to: Option<String>,
    /// Say that the ask has failed, with the text as the reason
    #[arg(long)]
    error: bool,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    let mut draft = args.content.into_draft(String::new())?;
    let visitor = context.visit(None).await?;
    let origin = visitor
        .origin(&args.id, args.name.as_deref(), args.to.as_deref())
        .await;
    message::leave(&visitor).await;
    let origin = origin?;
    draft.to = origin.sender.id.clone().unwrap_or_default();
    draft.reply_to = Some(origin.id);
    if args.error {
        draft.reply_error = Some(draft.text.clone());
    }
    let identity = Identity {
        group: origin.group,
        mailbox: Some(origin.mailbox),
        listed_as: None,
    };
    let client = AsyncClient::open(&context.env, identity).await?;
    // On another broker the reply would come from a new session, and the asker would go on waiting.
    client.require_named_mailboxes("Replying by id")?;
    send::deliver(&client, &draft, origin.sender.label(), context).await
}
