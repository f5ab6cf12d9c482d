//! The one way across groups: a child's channel to its supervisor, and the replies to it.

pub mod capability;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::connections::ConnectionId;
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;

/// Which session is a child's supervisor.
pub struct Binding {
    /// The supervisor's current session.
    supervisor_id: Text<'static>,
    /// The id that the child was told when it registered, and may go on using.
    first_id: Text<'static>,
    capability: Text<'static>,
    /// The child's name while its claim is unchecked, because it came back to a new broker before its supervisor.
    unchecked_name: Option<Text<'static>>,
}

impl Binding {
    pub fn supervisor_id(&self) -> &Text<'static> {
        &self.supervisor_id
    }

    /// Nothing passes between a child and its supervisor until this holds.
    pub fn is_checked(&self) -> bool {
        self.unchecked_name.is_none()
    }

    pub fn is_named_by(&self, target: &Text<'_>) -> bool {
        *target == self.supervisor_id || *target == self.first_id
    }
}

struct Grant {
    supervisor_id: Text<'static>,
    /// `None` for a `*` capability that no child has claimed yet.
    child_name: Option<Text<'static>>,
}

impl Grant {
    /// Whether a child of this name may claim it. The first to claim a `*` binds it.
    fn admits(&mut self, name: &Text<'static>) -> bool {
        self.child_name.get_or_insert_with(|| name.clone()) == name
    }
}

/// A message that went to a supervisor, which may reply to it across groups.
#[derive(PartialEq, Eq, Hash)]
struct ReplyPermit {
    message_id: Text<'static>,
    supervisor_id: Text<'static>,
}

pub struct Supervision {
    /// By capability.
    grants: Recent<Text<'static>, Grant>,
    /// By child.
    bindings: BTreeMap<ConnectionId, Binding>,
    /// The ids of the children that sent such a message.
    permits: Recent<ReplyPermit, Vec<Text<'static>>>,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            grants: Recent::new(Millis::MAX),
            bindings: BTreeMap::new(),
            permits: Recent::default(),
        }
    }
}

impl Supervision {
    /// Points a capability, and the children that hold it, at a supervisor. Returns those whose supervisor is new.
    pub fn grant(
        &mut self,
        capability: Text<'static>,
        child_name: &Text<'_>,
        supervisor_id: &Text<'static>,
        now: Now,
    ) -> Vec<ConnectionId> {
        let child_name = match self.grants.remove(&capability) {
            Some(earlier) => earlier.child_name,
            None if child_name == "*" => None,
            None => Some(child_name.owned()),
        };
        let mut grant = Grant {
            supervisor_id: supervisor_id.clone(),
            child_name,
        };
        let mut moved = Vec::new();
        for (&child, binding) in &mut self.bindings {
            if binding.capability != capability {
                continue;
            }
            if binding
                .unchecked_name
                .as_ref()
                .is_some_and(|name| grant.admits(name))
            {
                binding.unchecked_name = None;
            }
            if binding.is_checked() && binding.supervisor_id != *supervisor_id {
                binding.supervisor_id = supervisor_id.clone();
                moved.push(child);
            }
        }
        self.grants.insert(capability, grant, now);
        moved
    }

    /// The binding that a registering child gets for its capability. A child that resumes gives the id that it knew,
    /// and is let in unchecked if its supervisor is not back yet.
    pub fn claim(
        &mut self,
        capability: &Text<'_>,
        child_name: &Text<'_>,
        known_id: Option<&Text<'_>>,
        is_connected: impl Fn(&Text<'_>) -> bool,
        now: Now,
    ) -> Option<Binding> {
        let capability = capability.owned();
        let name = child_name.trim().owned();
        if let Some(grant) = self.grants.get(&capability, now)
            && is_connected(&grant.supervisor_id)
            && !name.is_empty()
            && grant.admits(&name)
        {
            return Some(Binding {
                supervisor_id: grant.supervisor_id.clone(),
                first_id: known_id.unwrap_or(&grant.supervisor_id).owned(),
                capability,
                unchecked_name: None,
            });
        }
        let known_id = known_id?.owned();
        Some(Binding {
            supervisor_id: known_id.clone(),
            first_id: known_id,
            capability,
            unchecked_name: Some(name),
        })
    }

    pub fn bind(&mut self, child: ConnectionId, binding: Binding) {
        self.bindings.insert(child, binding);
    }

    pub fn unbind(&mut self, child: ConnectionId) {
        self.bindings.remove(&child);
    }

    pub fn binding(&self, child: ConnectionId) -> Option<&Binding> {
        self.bindings.get(&child)
    }

    /// A child has sent its supervisor this message.
    pub fn permit_reply(
        &mut self,
        child: ConnectionId,
        child_id: &Text<'static>,
        message_id: &Text<'_>,
        is_connected: impl Fn(&Text<'_>) -> bool,
        now: Now,
    ) {
        let Some(binding) = self.binding(child) else {
            return;
        };
        let permit = ReplyPermit {
            message_id: message_id.owned(),
            supervisor_id: binding.supervisor_id.clone(),
        };
        let mut children = self
            .permits
            .get(&permit, now)
            .map(std::mem::take)
            .unwrap_or_default();
        children.retain(|earlier| earlier != child_id && is_connected(earlier));
        children.push(child_id.clone());
        self.permits.insert(permit, children, now);
    }

    /// The children, in whatever group, that a supervisor may reach with a reply to this message.
    pub fn permitted_children(
        &self,
        supervisor_id: &Text<'_>,
        reply_to: &Text<'_>,
        locate: impl Fn(&Text<'_>) -> Option<ConnectionId>,
        now: Now,
    ) -> Vec<ConnectionId> {
        let permit = ReplyPermit {
            message_id: reply_to.owned(),
            supervisor_id: supervisor_id.owned(),
        };
        let Some(children) = self.permits.peek(&permit, now) else {
            return Vec::new();
        };
        children
            .iter()
            .filter_map(locate)
            .filter(|&child| self.binding(child).is_some_and(Binding::is_checked))
            .collect()
    }
}
