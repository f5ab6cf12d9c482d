//! Issuing and restoring a supervisor's capabilities.

use super::error::ProtocolError;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::supervision::capability;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{Authorize, Authorized, Grant, SupervisorMoved};

impl Broker {
    pub(super) fn authorize(
        &mut self,
        supervisor: ConnectionId,
        request: Authorize<'_>,
        now: Now,
    ) -> Result<(), ProtocolError> {
        let session = &self.sessions[supervisor];
        let child_name = request.child_name.trim();
        let token = match session.owner_token() {
            Some(token) if !child_name.is_empty() => token,
            _ => {
                return Err(ProtocolError::Unexpected(
                    "Invalid authorize_supervisor message",
                ));
            }
        };
        let capability = match request.capability {
            None => capability::issue(token, &(self.new_id)().to_string(), &child_name),
            Some(restored) if capability::verifies(&restored, token, &child_name) => {
                restored.owned()
            }
            Some(_) => {
                return Err(ProtocolError::Unexpected(
                    "Invalid supervisor capability owner",
                ));
            }
        };
        let authorized = Authorized {
            request_id: request.request_id,
            capability: capability.borrowed(),
            supervisor_session_id: session.id().borrowed(),
            child_name: child_name.borrowed(),
        };
        self.connections.answer(supervisor, authorized, now);
        self.grant(supervisor, capability, &child_name, now);
        Ok(())
    }

    /// Restores a capability that a resuming session had, if it is that session's.
    pub(super) fn restore_grant(&mut self, supervisor: ConnectionId, grant: &Grant<'_>, now: Now) {
        if let Some(token) = self.sessions[supervisor].owner_token()
            && capability::verifies(&grant.capability, token, &grant.child_name)
        {
            self.grant(supervisor, grant.capability.owned(), &grant.child_name, now);
        }
    }

    /// A child has sent its supervisor this message.
    pub(super) fn permit_reply(&mut self, child: ConnectionId, message_id: &Text<'_>, now: Now) {
        let is_connected = |id: &Text<'_>| self.sessions.find(id).is_some();
        self.supervision.permit_reply(
            child,
            self.sessions[child].id(),
            message_id,
            is_connected,
            now,
        );
    }

    fn grant(
        &mut self,
        supervisor: ConnectionId,
        capability: Text<'static>,
        child_name: &Text<'_>,
        now: Now,
    ) {
        let id = self.sessions[supervisor].id();
        for child in self.supervision.grant(capability, child_name, id, now) {
            if self.connections.is_native(child) {
                self.connections.push(
                    child,
                    SupervisorMoved {
                        supervisor_session_id: id.borrowed(),
                    },
                    now,
                );
            }
        }
        self.connections.unpark();
    }
}
