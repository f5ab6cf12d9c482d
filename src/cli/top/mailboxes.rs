//! The human's mailbox in each group, and all that the console does through the broker.
//!
//! Mail is shown from copies, and is fetched only when the person opens it. An ask is then started on and not acked. So it
//! is read, and yet stays in the broker's store until it is answered or has ended.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::address::target::HUMAN;
use crate::driver::async_client::{
    AsyncClient, Batch, Draft, Identity, Message, MessageStatus, NamedMailbox, Row, Sent,
};
use crate::error::Error;
use crate::os::environment::Environment;
use crate::server::history::Party;
use crate::wire::frames::{Selection, State};

const DECLINED: &str = "The human has seen the question, and will not answer it";

/// Names a message. Its id alone does not, since several senders may use one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MessageKey {
    pub group: String,
    pub sender: String,
    pub id: String,
}

/// A message that is unread, or an ask to the human that is unanswered.
#[derive(Clone)]
pub struct Mail {
    pub status: MessageStatus,
    /// Only the human's mail has this, and not if another process has fetched it first.
    pub message: Option<Rc<Message>>,
}

impl Mail {
    pub fn key(&self) -> MessageKey {
        MessageKey {
            group: self.status.to.group.clone(),
            sender: self.status.from.id.clone(),
            id: self.status.id.clone(),
        }
    }

    pub fn sender(&self) -> Party {
        Party {
            id: Some(self.status.from.id.clone()),
            name: self.status.from.name.clone(),
        }
    }

    pub fn is_read(&self) -> bool {
        self.status.at.contains_key(&State::Read)
    }
}

/// What the person has written.
pub struct Outgoing {
    pub group: String,
    pub draft: Draft,
}

/// What can be seen of a mailbox without asking for its messages. While this stays the same, so do they.
#[derive(Default, PartialEq)]
struct Summary {
    held: u64,
    awaited: Vec<String>,
    changes: u64,
}

struct Mailbox {
    client: AsyncClient,
    mail: Vec<Mail>,
    /// `None` if `mail` must be asked for again in any case.
    seen: Option<Summary>,
}

impl Mailbox {
    async fn refresh(&mut self, mut summary: Summary) -> Result<(), Error> {
        summary.changes = self.client.mail_changes();
        if self.seen.as_ref() == Some(&summary) {
            return Ok(());
        }
        let group = &self.client.identity.group;
        let mut statuses = self.client.unfinished().await?;
        statuses.retain(|it| it.to.group == *group && is_human(it.to.label()));
        let known = self
            .mail
            .iter()
            .filter_map(|it| Some((it.key(), it.message.clone()?)));
        let mut bodies: HashMap<_, _> = known.collect();
        let mut mail: Vec<_> = statuses
            .into_iter()
            .map(|status| Mail {
                status,
                message: None,
            })
            .collect();

        let can_be_peeked = |mail: &Mail| mail.status.state == State::Held;
        let missing: Vec<_> = mail
            .iter()
            .filter(|it| can_be_peeked(it) && !bodies.contains_key(&it.key()))
            .collect();
        let copies = match missing[..] {
            [] => Vec::new(),
            [only] => self.client.peek(Some(&only.status.id)).await?,
            _ => self.client.peek(None).await?,
        };
        for copy in copies {
            let key = MessageKey {
                group: group.clone(),
                sender: copy.from.id.clone(),
                id: copy.id.clone(),
            };
            bodies.insert(key, Rc::new(copy));
        }
        for mail in &mut mail {
            mail.message = bodies.get(&mail.key()).cloned();
        }
        // A message cannot be had for a moment after a crash of the broker, or of the process that had it.
        let is_complete = mail
            .iter()
            .all(|it| it.message.is_some() || !can_be_peeked(it));
        self.seen = if is_complete { Some(summary) } else { None };
        self.mail = mail;
        Ok(())
    }

    /// A batch that starts with this message, unless that has been fetched or has ended.
    async fn fetch(&self, key: &MessageKey) -> Result<Option<Batch>, Error> {
        let selection = Selection {
            bytes: u64::MAX,
            message_id: Some(key.id.as_str().into()),
            ..Selection::default()
        };
        let mut batch = self.client.fetch(&selection).await?;
        let Some(index) = batch
            .messages
            .iter()
            .position(|it| it.from.id == key.sender)
        else {
            return Ok(None);
        };
        batch.messages.swap(0, index);
        Ok(Some(batch))
    }
}

/// A group's mailbox is connected to when it is first needed.
pub struct Mailboxes {
    env: Environment,
    by_group: BTreeMap<String, Mailbox>,
}

impl Mailboxes {
    pub fn new(env: &Environment) -> Self {
        Self {
            env: env.clone(),
            by_group: BTreeMap::new(),
        }
    }

    /// Follows a new list of the sessions.
    pub async fn refresh(&mut self, rows: &[Row]) -> Result<(), Error> {
        let mut summaries: BTreeMap<String, Summary> = self
            .by_group
            .keys()
            .map(|group| (group.clone(), Summary::default()))
            .collect();
        for row in rows {
            if is_human(row.label()) {
                summaries.entry(row.group.clone()).or_default().held += row.held_mail;
            }
            for wait in row.waits_for.iter().filter(|wait| is_human(wait.label())) {
                let summary = summaries.entry(row.group.clone()).or_default();
                summary.awaited.push(wait.message_id.clone());
            }
        }
        for (group, summary) in summaries {
            self.connected(&group).await?.refresh(summary).await?;
        }
        Ok(())
    }

    /// What waits for the human: asks first, and then the oldest.
    pub fn mail(&self) -> Vec<Mail> {
        let mut mail: Vec<_> = self
            .by_group
            .values()
            .flat_map(|it| &it.mail)
            .cloned()
            .collect();
        mail.sort_by_key(|it| (!it.status.expects_reply, it.status.sent_at()));
        mail
    }

    /// What can still be cancelled, the oldest first. A message to everyone is there once for each recipient.
    pub async fn unread(&mut self, rows: &[Row]) -> Result<Vec<Mail>, Error> {
        let groups: BTreeSet<_> = rows
            .iter()
            .filter(|row| row.oldest_unread_ms.is_some())
            .map(|row| &row.group)
            .collect();
        let mut unread = Vec::new();
        for group in groups {
            let statuses = self.connected(group).await?.client.unfinished().await?;
            let mail = statuses.into_iter().map(|status| Mail {
                status,
                message: None,
            });
            unread.extend(mail.filter(|it| it.status.to.group == *group && !it.is_read()));
        }
        unread.sort_by_key(|it| it.status.sent_at());
        Ok(unread)
    }

    /// The person has been shown this message.
    pub async fn open(&mut self, mail: &Mail) -> Result<(), Error> {
        let key = mail.key();
        let Some(mut batch) = self.changing(&key.group).await?.fetch(&key).await? else {
            return Ok(());
        };
        if mail.status.expects_reply {
            batch.start_first();
            batch.messages.remove(0);
        } else {
            batch.ack_first();
        }
        Ok(())
    }

    /// Takes a message off the list. An asker is told that no answer will come.
    pub async fn dismiss(&mut self, mail: &Mail) -> Result<(), Error> {
        self.open(mail).await?;
        if !mail.status.expects_reply {
            return Ok(());
        }
        let key = mail.key();
        let draft = Draft {
            to: key.sender.clone(),
            text: DECLINED.into(),
            reply_to: Some(key.id.clone()),
            reply_error: Some(DECLINED.into()),
            ..Draft::default()
        };
        // An asker that cannot be reached must not keep its ask on the list for ever.
        if self
            .changing(&key.group)
            .await?
            .client
            .send(&draft)
            .await
            .is_err()
        {
            self.withdraw(&key).await?;
        }
        Ok(())
    }

    pub async fn send(&mut self, outgoing: &Outgoing) -> Result<Sent, Error> {
        self.changing(&outgoing.group)
            .await?
            .client
            .send(&outgoing.draft)
            .await
    }

    pub async fn cancel(&mut self, key: &MessageKey) -> Result<(), Error> {
        self.withdraw(key).await?.require_cancelled()
    }

    pub async fn close(&self) {
        for mailbox in self.by_group.values() {
            mailbox.client.close().await;
        }
    }

    /// Only a command without a name may withdraw what others have sent.
    async fn withdraw(&self, key: &MessageKey) -> Result<MessageStatus, Error> {
        let identity = Identity {
            group: key.group.clone(),
            mailbox: None,
            listed_as: None,
        };
        let client = AsyncClient::open(&self.env, identity).await?;
        let status = client.cancel(&key.id).await;
        client.close().await;
        status
    }

    /// A mailbox whose mail is about to change.
    async fn changing(&mut self, group: &str) -> Result<&Mailbox, Error> {
        let mailbox = self.connected(group).await?;
        mailbox.seen = None;
        Ok(mailbox)
    }

    async fn connected(&mut self, group: &str) -> Result<&mut Mailbox, Error> {
        if self
            .by_group
            .get(group)
            .is_none_or(|it| it.client.is_closed())
        {
            let identity = Identity {
                group: group.into(),
                mailbox: Some(NamedMailbox {
                    name: HUMAN.into(),
                    group: group.into(),
                }),
                listed_as: None,
            };
            let mailbox = Mailbox {
                client: AsyncClient::open(&self.env, identity).await?,
                mail: Vec::new(),
                seen: None,
            };
            self.by_group.insert(group.into(), mailbox);
        }
        Ok(self.by_group.get_mut(group).expect("it has been inserted"))
    }
}

pub fn is_human(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case(HUMAN)
}
