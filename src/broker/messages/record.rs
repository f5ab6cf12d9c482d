//! What the broker keeps of a message. Only `Messages` has mutable access to one.

use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use crate::broker::connections::ConnectionId;
use crate::broker::keys::{DedupKey, MessageKey};
use crate::broker::mailbox::{MailboxId, Party};
use crate::error::Error;
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{Received, State};
use crate::wire::record::{self, Message, Priority};
use crate::wire::write::Json;

/// What a held record counts for against the limits, beyond its JSON.
const BOOKKEEPING_BYTES: usize = 288;

/// Names a record within one broker. Ids ascend in the order of acceptance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub(super) order: u64,
    /// Part of the hash of the message's id, by which the record is found.
    pub(super) hash: u64,
}

impl RecordId {
    pub(super) const LAST: Self = Self {
        order: u64::MAX,
        hash: u64::MAX,
    };
}

pub struct Record {
    pub id: RecordId,
    pub dedup_key: DedupKey,
    pub message_id: Text<'static>,
    /// The session in whose name it went out.
    pub from: Arc<Party>,
    pub to: Arc<Party>,
    pub state: State,
    pub at: Times,
    /// Why it was not read.
    pub reason: Option<Box<Error>>,
    pub kind: Kind,
    pub audience: Audience,
    pub priority: Priority,
    /// The last session that it was sent to.
    pub holder: Option<Uuid>,
    /// Whether an earlier session may have had it.
    pub is_redelivered: bool,
    pub route: Option<Route>,
    /// Present until the message is finished, which means that nothing more will be done to deliver it.
    pub unread: Option<Box<Unread>>,
    /// By the wall clock. It is 0 unless the message may still wait in JetStream.
    pub jetstream_expires: Millis,
    pub(super) saved: Saved,
    /// It is in line to be forgotten.
    pub(super) is_retired: bool,
}

/// By the wall clock. 0 is never.
#[derive(Debug, Clone, Copy, Default)]
pub struct Times {
    pub accepted: Millis,
    pub held: Millis,
    pub delivered: Millis,
    pub read: Millis,
    /// When it was answered, withdrawn, expired or failed.
    pub ended: Millis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Message,
    /// The broker wrote it, so nobody is told what becomes of it.
    Notice,
    Ask(Asker),
}

/// Whom its sender has sent it to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// `to`, and nobody else.
    One,
    /// It is one of the copies of a send to everyone, which all have this hash of their message's id.
    Everyone(u64),
    /// Whichever member of the pool `to` is free.
    Pool,
    /// The person, who need not be listening.
    Human,
}

impl Audience {
    /// Whether an ask waits for the mailbox and not for a session. Its reply then goes out in the mailbox's name.
    pub fn is_mailbox(self) -> bool {
        matches!(self, Self::Pool | Self::Human)
    }
}

/// Whether an ask's sender waits for the reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Waits,
    /// It did when the last broker ended, and has not come back to say that it still does. The ask is not delivered.
    MayWait,
    HasStopped,
    /// It does not tell this broker, as an asker on another machine does not.
    Unknown,
}

/// The way that a message from our own client first took.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// These two tell the same call, sent again after a lost connection, from a later one with the same message id.
    pub sender: Uuid,
    pub seq: u64,
    pub to: Uuid,
    /// Whether it went out with `seq`, and its sender keeps it until a receipt.
    pub is_numbered: bool,
}

/// The part of a record that goes when the message is finished.
#[derive(Clone)]
pub struct Unread {
    /// The sender's session, as the recipient gets it.
    pub from: Arc<Json>,
    pub message: Bytes,
    pub reply_to: Option<Text<'static>>,
    pub reply_error: Option<Box<Text<'static>>>,
    pub from_child: bool,
    /// By the wall clock.
    pub expires: Millis,
    /// Whether its sender set that. If not, it does not expire while its recipient is there.
    pub has_own_expiry: bool,
    /// It waits in a named mailbox for a name that had not been seen, and an agent of that name takes it too.
    pub is_for_anyone: bool,
    /// The number under which `holder` was sent it, and drops a repeat.
    pub seq: Option<u64>,
    /// Until this time on the steady clock, an absent holder or asker may resume.
    pub resumes_until: Millis,
    /// The holder's listener has had it.
    pub is_kept: bool,
    /// The holder has given it back, and gets it no more.
    pub is_returned: bool,
    /// How many members of a pool have been given it.
    pub tries: u8,
    /// It is a job that its member has read, and may still be working on.
    pub is_job_read: bool,
    /// It is a job that was withdrawn or has expired after its member had started. No other member gets it.
    pub is_last_try: bool,
    /// It would have kept a loop going, and must wake nobody.
    pub is_braked: bool,
    /// The end that it comes to, unless its holder says that it has read it.
    pub ending: Option<Box<(State, Error)>>,
    /// Present while it is delivered.
    pub(super) delivery: Option<(ConnectionId, Ack)>,
    /// It is in its mailbox's queue, where it keeps its place while it is delivered.
    pub(super) is_queued: bool,
    pub(super) review_at: Option<Millis>,
}

/// What a record says about the message that it replies to.
pub struct Reply {
    pub reply_to: Text<'static>,
    pub error: Option<Text<'static>>,
    pub replier: Arc<Party>,
    pub asker: Arc<Party>,
}

/// What will show that a delivered message has arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ack {
    /// This many bytes have been written to the connection. An old client says nothing more.
    Written(u64),
    /// A receipt for the sender whose id has this hash.
    Receipt { sender: u64, seq: u64 },
    /// An ack that names it.
    Key(MessageKey),
}

/// How far the store has a record.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Saved {
    /// The batch of writes that has its last change to be saved, or 0.
    pub batch: u64,
    /// Whether the store has, or may have, its state.
    pub has_state: bool,
    pub has_mail: bool,
    /// Whether a commit has been seen to store its state.
    pub is_state_committed: bool,
    /// Whether a commit has been seen to store the message.
    pub is_committed: bool,
}

impl Record {
    /// A plain message that is yet to be accepted.
    pub fn new(
        dedup_key: DedupKey,
        from: Arc<Party>,
        from_record: Arc<Json>,
        to: Arc<Party>,
        message: &Message<'_>,
        lifetime: Millis,
        now: Now,
    ) -> Box<Self> {
        let own_lifetime = message.body.expires_in_ms.count();
        let unread = Unread {
            from: from_record,
            message: Bytes::copy_from_slice(message.json.raw().as_bytes()),
            reply_to: message.body.reply_to.map(|id| id.text().owned()),
            reply_error: message
                .body
                .reply_error
                .map(|it| Box::new(it.text().owned())),
            from_child: false,
            expires: now
                .unix
                .saturating_add(own_lifetime.unwrap_or(lifetime))
                .min(LATEST_TIME),
            has_own_expiry: own_lifetime.is_some(),
            is_for_anyone: false,
            seq: None,
            resumes_until: 0,
            is_kept: false,
            is_returned: false,
            tries: 0,
            is_job_read: false,
            is_last_try: false,
            is_braked: false,
            ending: None,
            delivery: None,
            is_queued: false,
            review_at: None,
        };
        Box::new(Self {
            id: RecordId::default(),
            dedup_key,
            message_id: message.id.text().owned(),
            from,
            to,
            state: State::Held,
            at: Times {
                accepted: now.unix,
                ..Times::default()
            },
            reason: None,
            kind: if message.body.is_ask() {
                Kind::Ask(Asker::Unknown)
            } else {
                Kind::Message
            },
            audience: Audience::One,
            priority: message.body.priority(),
            holder: None,
            is_redelivered: false,
            route: None,
            unread: Some(Box::new(unread)),
            jetstream_expires: 0,
            saved: Saved::default(),
            is_retired: false,
        })
    }

    /// One recipient's copy of a new record that is for everyone. It shares the body.
    pub fn copy_for(&self, to: Arc<Party>, lifetime: Millis) -> Box<Self> {
        let sent = self.dedup_key.sent_id();
        let mut unread = self.unread.clone().expect("a new record is unread");
        if !unread.has_own_expiry {
            unread.expires = self.at.accepted + lifetime;
        }
        Box::new(Self {
            dedup_key: DedupKey {
                key: sent.of_copy(&to.address.id).key(),
                ..self.dedup_key
            },
            message_id: self.message_id.clone(),
            from: Arc::clone(&self.from),
            to,
            reason: None,
            audience: Audience::Everyone(sent.id.short()),
            unread: Some(unread),
            ..*self
        })
    }

    /// Makes a new record `fyi`. An agent's extension would not let its model answer such an ask, which only waits.
    pub fn brake(&mut self) {
        let is_told = self.to.mailbox.is_named() || !self.is_ask();
        self.priority = Priority::Fyi;
        if let Some(unread) = &mut self.unread {
            unread.is_braked = true;
            if is_told {
                unread.message = record::braked(&unread.message).into();
            }
        }
    }

    /// Whether another machine has it, and is not known to have finished with it.
    pub fn is_unread_elsewhere(&self) -> bool {
        self.state < State::Read && matches!(self.to.mailbox.id(), MailboxId::Remote { .. })
    }

    pub fn is_in_jetstream(&self) -> bool {
        self.jetstream_expires > 0
    }

    pub fn is_braked(&self) -> bool {
        self.unread.as_ref().is_some_and(|unread| unread.is_braked)
    }

    pub fn is_last_try(&self) -> bool {
        self.unread
            .as_ref()
            .is_some_and(|unread| unread.is_last_try)
    }

    /// Whether the two are copies of one send to everyone.
    pub fn is_copy_of_same(&self, other: &Self) -> bool {
        matches!(self.audience, Audience::Everyone(_))
            && self.audience == other.audience
            && self.dedup_key.sender == other.dedup_key.sender
    }

    /// What names its body in the store, if other records share that.
    pub(super) fn shared_body(&self) -> Option<u64> {
        match self.audience {
            Audience::Everyone(id) if !self.is_braked() => {
                Some(id ^ self.dedup_key.sender.0 as u64 ^ self.dedup_key.signature)
            }
            _ => None,
        }
    }

    /// Whether it is an ask whose sender is not known to have stopped waiting.
    pub fn may_be_awaited(&self) -> bool {
        self.is_ask() && self.kind != Kind::Ask(Asker::HasStopped)
    }

    pub fn key(&self) -> MessageKey {
        self.dedup_key.key
    }

    pub fn is_ask(&self) -> bool {
        matches!(self.kind, Kind::Ask(_))
    }

    pub fn is_open_ask(&self) -> bool {
        matches!(self.kind, Kind::Ask(Asker::Waits | Asker::MayWait))
    }

    /// Whether the store has the message itself.
    pub fn is_committed(&self) -> bool {
        self.saved.is_committed
    }

    /// The batch of writes that has its last change.
    pub fn batch(&self) -> u64 {
        self.saved.batch
    }

    /// The connection that has it, while it is delivered and not finished.
    pub fn connection(&self) -> Option<ConnectionId> {
        Some(self.unread.as_ref()?.delivery?.0)
    }

    /// Its unread part, if it waits in its mailbox.
    pub fn waiting(&self) -> Option<&Unread> {
        match &self.unread {
            Some(unread) if unread.delivery.is_none() => Some(unread),
            _ => None,
        }
    }

    /// Whether a session that has lost its connection has it, and may be about to resume.
    pub fn awaits_holder(&self, now: Now) -> bool {
        self.holder.is_some()
            && self
                .waiting()
                .is_some_and(|unread| now.steady < unread.resumes_until)
    }

    /// Whether this session must be told that another may have had it.
    pub fn is_repeat_for(&self, session: Uuid) -> bool {
        self.is_redelivered || self.holder.is_some_and(|holder| holder != session)
    }

    /// Whether its holder has said that it keeps it, and no model or command has had it.
    pub fn is_kept_unread(&self) -> bool {
        self.at.read == 0 && self.unread.as_ref().is_some_and(|unread| unread.is_kept)
    }

    /// Present while it is an unread reply.
    pub fn reply(&self) -> Option<Reply> {
        let unread = self.unread.as_ref()?;
        Some(Reply {
            reply_to: unread.reply_to.clone()?,
            error: unread.reply_error.as_deref().cloned(),
            replier: Arc::clone(&self.from),
            asker: Arc::clone(&self.to),
        })
    }

    pub fn received(&self) -> Received<'_> {
        Received {
            session_id: self.from.address.id.borrowed(),
            message_id: self.message_id.borrowed(),
        }
    }

    /// When it last changed its state.
    pub fn changed_at(&self) -> Millis {
        self.at
            .accepted
            .max(self.at.delivered)
            .max(self.at.read)
            .max(self.at.ended)
    }
}

/// No time is later, so that each is exact in JSON and in the store.
const LATEST_TIME: Millis = 1 << 52;

impl Unread {
    pub fn json_bytes(&self) -> usize {
        self.from.as_bytes().len() + self.message.len()
    }

    /// What it counts for against the limits on held mail.
    pub(super) fn size(&self) -> usize {
        self.json_bytes() + BOOKKEEPING_BYTES
    }
}
