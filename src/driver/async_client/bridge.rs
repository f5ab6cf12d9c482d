//! What a link's gateway does with its broker.

use super::{AsyncClient, until};
use crate::error::Error;
use crate::wire::write::Json;

/// In the place of a gateway's model.
pub const BRIDGE_MODEL: &str = "intercom link";

impl AsyncClient {
    /// Waits for `relay` frames.
    pub async fn relays(&self) -> Result<Vec<Json>, Error> {
        until(&self.state, |state| {
            Some(std::mem::take(&mut state.relays)).filter(|relays| !relays.is_empty())
        })
        .await
    }

    /// Waits until a local session of the group has come, changed or gone.
    pub async fn changed(&self) -> Result<(), Error> {
        until(&self.state, |state| {
            std::mem::take(&mut state.has_changed).then_some(())
        })
        .await
    }

    /// Reports each ticket's refusal, or that it was delivered.
    pub fn settle_relays<'a>(&self, reports: impl IntoIterator<Item = (&'a str, Option<Error>)>) {
        self.connection.call(|client, _| {
            reports
                .into_iter()
                .for_each(|(ticket, refusal)| client.settle_relay(ticket, refusal.as_ref()));
        });
    }

    /// Ends a local session's ask.
    pub fn end_ask(&self, asker: &str, message_id: &str, why: &Error) {
        self.connection
            .call(|client, _| client.end_ask_of(asker, message_id, why));
    }
}
