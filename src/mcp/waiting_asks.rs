//! A `send` to somebody who waits for this agent's reply. Models often mean it as that reply.

use crate::address::target::name_key;
use crate::driver::async_client::{AsyncClient, Draft, Row, Scope, Sent};
use crate::error::{Code, Error};
use crate::text::message::word;
use crate::wire::frames::State;

/// An ask that the agent has read and not answered.
struct WaitingAsk {
    id: String,
    asker: Row,
}

/// Sends, and says which of the recipient's asks still wait.
pub async fn send(client: &AsyncClient, mut draft: Draft) -> Result<Sent, Error> {
    let asks = waiting_asks(client, &draft.to).await?;
    let mut note = None;
    match &asks[..] {
        [] => {}
        // A command takes nothing but its reply, and would be gone before it saw anything else.
        [only] if !only.asker.is_listed => {
            draft.to = only.asker.id.clone();
            draft.reply_to = Some(only.id.clone());
            note = Some(format!(
                "That went as the reply to the ask {}, which was waiting.",
                word(&only.id)
            ));
        }
        _ => {
            let ids: Vec<_> = asks.iter().map(|ask| word(&ask.id)).collect();
            note = Some(format!(
                "{} still waits for your answer, and only the reply tool gives that. Its messageId: {}.",
                word(&draft.to),
                ids.join(" or ")
            ));
        }
    }
    match (client.send(&draft).await, note) {
        (Ok(mut sent), Some(note)) => {
            let notes: Vec<_> = sent.note.into_iter().chain([note]).collect();
            sent.note = Some(notes.join(" "));
            Ok(sent)
        }
        (Err(error), Some(note)) if draft.reply_to.is_none() => {
            Err(error.code.error(format!("{error}. {note}")))
        }
        (Err(error), None) if error.code == Code::NotFound => Err(error
            .code
            .error(format!("{error}. The list tool shows who is there."))),
        (outcome, _) => outcome,
    }
}

async fn waiting_asks(client: &AsyncClient, target: &str) -> Result<Vec<WaitingAsk>, Error> {
    let mut asks = Vec::new();
    if !client.knows_states() {
        return Ok(asks);
    }
    let is_target = |row: &&Row| {
        let is_named = |name: &str| name_key(&name.into()) == name_key(&target.into());
        row.id == target.trim() || row.name.as_deref().is_some_and(is_named)
    };
    for row in client.list(Scope::OwnGroup).await?.iter().filter(is_target) {
        for wait in row.waits_for.iter().filter(|wait| wait.claim.is_none()) {
            let Ok(status) = client.status(&wait.message_id).await else {
                continue;
            };
            // The asker of a job waits for the pool, and not for its member.
            let is_ours = wait.id == client.id || status.member.as_ref() == Some(&client.id);
            if is_ours && status.state == State::Read {
                asks.push(WaitingAsk {
                    id: wait.message_id.clone(),
                    asker: row.clone(),
                });
            }
        }
    }
    Ok(asks)
}
