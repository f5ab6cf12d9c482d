//! A supervisor's capabilities for its children.

use super::Value;
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame};

/// `authorize_supervisor`: asks for a child's capability, or restores the one given.
#[derive(Debug)]
pub struct Authorize<'a> {
    pub request_id: Text<'a>,
    pub child_name: Text<'a>,
    pub capability: Option<Text<'a>>,
}

impl<'a> Authorize<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, child_name, capability] =
            frame.fields(["requestId", "childName", "capability"]);
        Some(Self {
            request_id: request_id.text()?,
            child_name: child_name.text()?,
            capability: capability.optional(Value::text)?,
        })
    }
}

impl ToJson for Authorize<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "authorize_supervisor", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("childName", &self.child_name);
            frame.add("capability", &self.capability);
        });
    }
}

/// `supervisor_authorized`.
#[derive(Debug)]
pub struct Authorized<'a> {
    pub request_id: Text<'a>,
    pub capability: Text<'a>,
    pub supervisor_session_id: Text<'a>,
    pub child_name: Text<'a>,
}

impl<'a> Authorized<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, capability, supervisor_id, child_name] = frame.fields([
            "requestId",
            "capability",
            "supervisorSessionId",
            "childName",
        ]);
        Some(Self {
            request_id: request_id.text()?,
            capability: capability.text()?,
            supervisor_session_id: supervisor_id.text()?,
            child_name: child_name.text()?,
        })
    }
}

impl ToJson for Authorized<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "supervisor_authorized", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("capability", &self.capability);
            frame
                .add("supervisorSessionId", &self.supervisor_session_id)
                .add("childName", &self.child_name);
        });
    }
}

/// `supervisor`: a child's supervisor has come back under a new id.
#[derive(Debug)]
pub struct SupervisorMoved<'a> {
    pub supervisor_session_id: Text<'a>,
}

impl<'a> SupervisorMoved<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [id] = frame.fields(["supervisorSessionId"]);
        Some(Self {
            supervisor_session_id: id.text()?,
        })
    }
}

impl ToJson for SupervisorMoved<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "supervisor", |frame| {
            frame.add("supervisorSessionId", &self.supervisor_session_id);
        });
    }
}
