//! Messages from other machines. They are taken one batch at a time, and sent on by their senders' stand-ins.

use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt as _;
use serde_json::json;
use serde_json::value::to_raw_value;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{MissedTickBehavior, interval};

use super::Bridge;
use super::format::{Batch, Envelope, Peer, Refusal, encode};
use super::names::Subjects;
use super::outbound::Item;
use crate::client::{Answer, SendResult};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::time::Recent;
use crate::wire::json;

/// How often JetStream is looked at, besides whenever a sender says so.
const HELD_POLL: Duration = Duration::from_secs(2);

type Bounce = UnboundedSender<(String, Item)>;

/// The newest batch that has come from each link.
///
/// A link that wakes from sleep finds requests whose sender has long since put them into JetStream. Once later batches
/// have passed, the broker may no longer know those for repeats.
#[derive(Default)]
struct Progress(Recent<String, u64>);

impl Progress {
    /// Notes a batch, and returns whether no later one has come before it.
    fn advance(&mut self, batch: &Batch<Envelope>) -> bool {
        let (Some((link, number)), now) = (&batch.stamp, clock::now()) else {
            return true;
        };
        let newest = self
            .0
            .get(link, now)
            .map_or(*number, |newest| *number.max(newest));
        self.0.insert(link.clone(), newest, now);
        newest == *number
    }
}

impl Bridge<'_> {
    pub(super) async fn carry_in(
        &self,
        mut batches: Subscriber,
        bounce: &Bounce,
    ) -> Result<(), Error> {
        let (mut polls, mut progress) = (interval(HELD_POLL), Progress::default());
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = polls.tick() => if self.server.is_connected() {
                    _ = self.take_held(&mut progress, bounce).await;
                },
                Some(request) = batches.next() => {
                    let Some((machine, batch)) = self.read(&request.subject, &request.payload) else { continue };
                    // With no outcomes, the sender holds this batch behind the others or tries again.
                    let is_clear = !batch.check || self.take_held(&mut progress, bounce).await.is_ok();
                    let is_next = is_clear && progress.advance(&batch);
                    let outcomes = if is_next { self.deliver(&machine, &batch.parcels, true).await } else { Vec::new() };
                    let refusals: Vec<_> = outcomes.iter().map(|outcome| outcome.as_ref().map(Refusal::of)).collect();
                    self.server.answer(&request, encode(&refusals)).await;
                }
            }
        }
    }

    fn read(&self, subject: &str, payload: &[u8]) -> Option<(String, Batch<Envelope>)> {
        Subjects::source(subject)
            .filter(|machine| machine != self.machine)
            .zip(serde_json::from_slice(payload).ok())
    }

    /// Delivers all that waits in JetStream. A batch is deleted only once the broker has answered for all of it.
    async fn take_held(&self, progress: &mut Progress, bounce: &Bounce) -> Result<(), ()> {
        while let Some(held) = self
            .server
            .oldest_held(&self.subjects.incoming("held"))
            .await?
        {
            if let Some((machine, batch @ Batch { parcels, .. })) =
                &self.read(&held.subject, &held.payload)
            {
                progress.advance(batch);
                let outcomes = self.deliver(machine, parcels, false).await;
                if outcomes
                    .iter()
                    .flatten()
                    .any(|refusal| refusal.code == Code::Unconfirmed)
                {
                    return Err(());
                }
                let refused = parcels
                    .iter()
                    .zip(outcomes)
                    .filter_map(|(parcel, refusal)| Some((parcel, refusal?)));
                for notice in refused.filter_map(|(parcel, why)| notice_of(parcel, &why)) {
                    _ = bounce.send((machine.clone(), Item::notice(&notice)));
                }
            }
            self.server
                .release_held(&held.subject, held.sequence)
                .await?;
        }
        Ok(())
    }

    /// Each parcel's refusal, if it has one.
    async fn deliver(
        &self,
        machine: &str,
        parcels: &[Envelope],
        is_live: bool,
    ) -> Vec<Option<Error>> {
        let mut calls = Vec::new();
        for Envelope {
            from,
            listed,
            to,
            message,
        } in parcels
        {
            let stand_in = self.stand_in_for(machine, from, *listed && is_live).await;
            calls.push(stand_in.and_then(|line| Ok((line.forward(to, message.get())?, line))));
        }
        let mut outcomes = Vec::new();
        for call in calls {
            let answer = match call {
                Ok((call, line)) => line.result(call).await,
                Err(error) => Err(error),
            };
            outcomes.push(match answer {
                Ok(Answer::Sent(SendResult { refusal, .. })) => refusal,
                Ok(_) => None,
                Err(
                    refusal @ Error {
                        code: Code::InvalidArgument | Code::IdConflict | Code::TooLarge,
                        ..
                    },
                ) => Some(refusal),
                Err(cause) => {
                    Some(Code::Unconfirmed.error(format!("The broker did not answer: {cause}")))
                }
            });
        }
        outcomes
    }
}

/// The reply that tells a sender that its held message was refused in the end.
fn notice_of(parcel: &Envelope, why: &Error) -> Option<Envelope> {
    let [id, reply_error] = json::fields(parcel.message.get(), ["id", "replyError"]).ok()?;
    let id = id
        .lossy()
        .filter(|_| why.code != Code::Queued && reply_error.is_absent())?;
    let reason = format!(
        "A message that was held for \"{}\" could not be delivered: {why}",
        parcel.to
    );
    let message = json!({"id": format!("refused-{id}"), "replyTo": id, "replyError": reason, "content": {"text": reason}});
    let from = Peer {
        id: parcel.to.clone(),
        ..Peer::default()
    };
    Some(Envelope {
        from,
        listed: false,
        to: parcel.from.id.clone(),
        message: to_raw_value(&message).ok()?,
    })
}
