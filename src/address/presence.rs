//! What a session may change about itself.

use super::group;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::json::Value;
use crate::wire::request::PresenceFields;
use crate::wire::write::Fields;

/// The changeable fields of a session. In an update, `None` leaves a field as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Presence {
    pub name: Option<Text<'static>>,
    pub status: Option<Text<'static>>,
    pub model: Option<Text<'static>>,
    pub group: Option<Text<'static>>,
}

impl Presence {
    /// The update, or the first of its problems in the protocol's order.
    pub fn check(update: PresenceFields<'_>) -> Result<Self, Error> {
        let field = |value: Value<'_>, name: &str| {
            let text = value.optional(Value::text).map(|text| text.map(|text| text.owned()));
            text.ok_or_else(|| Code::InvalidArgument.error(format!("Invalid presence {name}")))
        };
        let group = field(update.group, "group")?.map(|name| group::joinable(Some(&name))).transpose();
        Ok(Self {
            group: group.map_err(|why| why.code.error(Text::concat(&[&"Invalid presence group: ", &why.message])))?,
            name: field(update.name, "name")?,
            status: field(update.status, "status")?,
            model: field(update.model, "model")?,
        })
    }

    /// This update on top of `earlier`.
    pub fn over(self, earlier: &Self) -> Self {
        Self {
            name: self.name.or_else(|| earlier.name.clone()),
            status: self.status.or_else(|| earlier.status.clone()),
            model: self.model.or_else(|| earlier.model.clone()),
            group: self.group.or_else(|| earlier.group.clone()),
        }
    }

    /// Adds the fields that are set.
    pub fn write(&self, fields: &mut Fields<'_>) {
        fields.add("name", &self.name).add("status", &self.status).add("model", &self.model).add("group", &self.group);
    }
}
