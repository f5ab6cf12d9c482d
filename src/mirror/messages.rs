//! Passing on what comes for a proxy session. Each takes one message at a time, which keeps their order.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::Mirror;
use super::side::{Broker, ProxySession};
use crate::address::presence::Patience;
use crate::address::target::label;
use crate::client::AskOptions;
use crate::driver::async_client::Message;
use crate::error::{Code, Error};
use crate::os::clock;
use crate::time::WEEK_MS;
use crate::wire::Text;
use crate::wire::frames::Progress;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A newer host's ask need not block its session, and has no time limit. Its status then says nothing about it.
const NEWER_HOST_ASK: AskOptions = AskOptions {
    timeout_ms: WEEK_MS,
    blocking: false,
    detached: true,
    each: false,
};

/// Ends when the session has ended, and all that came for it has been dealt with.
pub(super) async fn carry(mirror: Rc<Mirror>, proxy: Rc<ProxySession>) {
    while let Ok(message) = proxy.client.next_message().await {
        // An ask ends when its asker's status changes, so the status that it was made with must arrive first.
        let is_known = mirror
            .rosters
            .borrow()
            .has_sender(proxy.broker, &message.from);
        if !is_known || (message.expects_reply && proxy.broker == Broker::Host) {
            mirror.sync_now().await;
        }
        // Our broker holds again what a session has when it ends. `give` is false then.
        while proxy.client.give(&message) {
            let Err(why) = pass_on(&mirror, &proxy, &message).await else {
                proxy.client.mark(&message, Progress::Read);
                break;
            };
            if !is_worth_retrying(&mirror, &proxy, &why).await {
                turn_down(&mirror, &proxy, &message, &why).await;
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

async fn pass_on(mirror: &Mirror, proxy: &ProxySession, message: &Message) -> Result<(), Error> {
    let now = clock::now();
    let group = &proxy.group;
    let sender = mirror
        .rosters
        .borrow_mut()
        .note_sender(proxy.broker, group, &message.from, now);
    let other_side = mirror.side(proxy.broker.other());
    let (via, _in_use) = other_side.acquire(group, &sender).await?;
    via.senders
        .borrow_mut()
        .insert(message.id.clone(), message.from.id.clone(), now);

    let asker = message.reply_to.as_ref().and_then(|answered| {
        let senders = proxy.senders.borrow();
        senders.peek(answered, now).cloned()
    });
    let to = asker.as_ref().unwrap_or(&proxy.peer.id);
    let is_newer_hosts_ask =
        message.expects_reply && proxy.broker == Broker::Host && mirror.paths.newer_host().exists();
    if is_newer_hosts_ask {
        return via.client.pass_on(to, message, Some(NEWER_HOST_ASK)).await;
    }
    if message.expects_reply
        && proxy.broker == Broker::Host
        && is_given_up(mirror, group, message).await?
    {
        return Ok(());
    }
    via.client.pass_on(to, message, None).await
}

/// Whether a host's session has stopped waiting for an ask that is still here. Our broker would not see that in its status.
async fn is_given_up(mirror: &Mirror, group: &str, ask: &Message) -> Result<bool, Error> {
    // If our broker is stalled, it would get the ask long after this check.
    mirror.our_observer.list_group(group).await?;
    let rows = mirror.host_observer.list_group(group).await?;
    let Some(asker) = rows.iter().find(|row| row.id == ask.from.id) else {
        return Err(Code::Withdrawn.error("Its sender has left"));
    };
    let [then, now] = [&ask.from.status, &asker.status].map(|it| it.as_deref().map(Text::from));
    Ok(Patience::after(then.as_ref(), now.as_ref()) == Patience::Over)
}

/// Both brokers drop a repeat, so a message that may have arrived can be sent again. So can one for a host's session
/// that has just left: its proxy session is about to close, and our broker then holds the message.
async fn is_worth_retrying(mirror: &Mirror, proxy: &ProxySession, why: &Error) -> bool {
    if matches!(
        why.code,
        Code::Timeout | Code::Disconnected | Code::NotConnected | Code::Io(_)
    ) {
        return true;
    }
    if proxy.broker == Broker::Host {
        return false;
    }
    mirror.sync_now().await;
    let rosters = mirror.rosters.borrow();
    rosters
        .find(Broker::Host, &proxy.group, &proxy.peer.id)
        .is_none()
}

/// The sender has been told that its message was delivered, so it gets a reply that says otherwise.
async fn turn_down(mirror: &Mirror, proxy: &ProxySession, message: &Message, why: &Error) {
    let recipient = label(proxy.peer.name.as_deref(), &proxy.peer.id);
    let reason = format!("The message did not reach \"{recipient}\": {why}");
    proxy.client.mark(message, Progress::Kept);
    let told = if message.reply_error.is_some() {
        Ok(())
    } else if proxy.client.is_closed() {
        let side = mirror.side(proxy.broker);
        match side.acquire(&proxy.group, &proxy.peer).await {
            Ok((successor, _in_use)) => successor.client.turn_down(message, &reason).await,
            Err(problem) => Err(problem),
        }
    } else {
        proxy.client.turn_down(message, &reason).await
    };
    if let Err(problem) = told {
        let sender = message.from.label();
        tracing::warn!("{reason:?}, and its sender {sender:?} cannot be told: {problem}");
    }
    proxy.client.mark(message, Progress::Requeued);
}
