//! The frames of a bridge session and of the mirror's. None is sent again after a lost connection: a new broker's senders
//! start afresh.

use crate::client::Client;
use crate::error::Error;
use crate::wire::frames::{EndAsk, Relayed, Synced};

impl Client {
    /// Says that every group in the mirror's last listing is up to date.
    pub fn report_synced(&mut self) {
        self.tell_broker(Synced);
    }

    /// Says what became of a relayed message, or gives the value of a relayed call.
    pub fn settle_relay(&mut self, report: Relayed<'_>) {
        self.tell_broker(report);
    }

    /// Ends another session's ask to a remote one.
    pub fn end_ask_of(&mut self, asker: &str, message_id: &str, why: &Error) {
        self.tell_broker(EndAsk {
            session_id: asker.into(),
            message_id: message_id.into(),
            why: why.refusal(),
        });
    }
}
