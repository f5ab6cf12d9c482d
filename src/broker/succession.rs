//! A newcomer that wants the id, desk or gateway that a session has.
//!
//! That session's process may be dead already: the end of a connection is seen only after its last frame, and a frame can
//! wait for seconds. So the newcomer waits too before it is refused, and a restart never fails on what is left of
//! the process before it.

use super::session::Session;
use super::{Broker, ConnectionId, Flow};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;

/// How long a rival gets to have its last frames read.
pub const GRACE_MS: Millis = 100;
/// How long it gets if one of them waits.
pub const PATIENCE_MS: Millis = 4000;
const RETRY_MS: Millis = 10;

impl Broker {
    /// `None` if nobody is in the session's way.
    pub(super) fn await_vacancy(
        &self,
        connection: ConnectionId,
        session: &Session,
        now: Now,
    ) -> Result<Option<Flow>, Error> {
        let Some((rival, refusal)) = self.rival(session) else {
            return Ok(None);
        };
        let limit = if self.connections.waiting_since(rival).is_some() {
            PATIENCE_MS
        } else {
            GRACE_MS
        };
        match self
            .connections
            .waiting_since(connection)
            .map_or(0, |since| now.steady - since)
            < limit
        {
            true => Ok(Some(Flow::Wait(Some(now.steady + RETRY_MS)))),
            false => Err(refusal),
        }
    }

    fn rival(&self, session: &Session) -> Option<(ConnectionId, Error)> {
        let id = &session.address.id;
        if let Some(rival) = self.sessions.find(id) {
            return Some((
                rival,
                Code::IdInUse.error(format!("Session ID {id} is in use by a connected session")),
            ));
        }
        if let Some(rival) = session
            .desk_key()
            .filter(|_| !session.is_hidden)
            .and_then(|desk| self.attendant(desk))
        {
            let problem = format!(
                "is already listening, from {}. Choose another name",
                self.sessions[rival].cwd
            );
            return Some((rival, session.address.error(Code::IdInUse, &problem)));
        }
        let rival = self
            .sessions
            .gateway(session.group())
            .filter(|_| session.is_gateway)?;
        let problem = Text::concat(&[
            &"Another link is running for the group \"",
            session.group(),
            &"\"",
        ]);
        Some((rival, Code::IdInUse.error(problem)))
    }
}
