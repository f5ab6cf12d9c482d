//! From what a sender wrote to the session that it meant.

use super::spelling::composed;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::record::Session;

/// The target that stands for every other session of the group, unless one has it as its name.
pub const EVERYONE: &str = "*";
/// The name of the person's mailbox, which every group has.
pub const HUMAN: &str = "human";

/// The names by which a session can be reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// The session's id.
    pub id: Text<'static>,
    /// The session's name, as it was registered.
    pub name: Option<Text<'static>>,
}

impl Address {
    /// What follows the last `@` of a remote session's id or name, in the form in which it is compared.
    pub fn machine(&self) -> String {
        let target = name_key(&self.id).to_string();
        target.rsplit('@').next().unwrap_or_default().into()
    }

    /// Whether this is `name@machine`, which stands for whoever has that name there.
    pub fn is_remote_name(&self) -> bool {
        self.name.as_ref() == Some(&self.id) && self.id.as_bytes().contains(&b'@')
    }

    /// The address in a registered session's record.
    pub fn of(session: &Session<'_>) -> Self {
        let owned = |field: Str<'_>| field.text().owned();
        Self {
            id: session.id.map(owned).unwrap_or_default(),
            name: session.name.map(owned),
        }
    }

    /// An error whose message is a sentence about the session.
    pub fn error(&self, code: Code, predicate: &str) -> Error {
        code.error(Text::concat(&[
            &"Session \"",
            self.label(),
            &"\" ",
            &predicate,
        ]))
    }

    /// The end of an ask to this session, when it goes.
    pub fn left_unanswered(&self) -> Error {
        self.error(Code::RecipientLeft, "left before it answered")
    }

    /// What to call the session in a sentence.
    pub fn label(&self) -> &Text<'static> {
        match &self.name {
            Some(name) if !name.trim().is_empty() => name,
            _ => &self.id,
        }
    }
}

/// Why a target names no single session.
#[derive(Debug, PartialEq, Eq)]
pub enum Unresolved<T> {
    /// Nothing matches.
    NotFound,
    /// These share the name.
    SharedName(Vec<T>),
    /// The ids of these start with the target.
    SharedPrefix(Vec<T>),
}

/// [`Address::label`] for plain strings.
pub fn label<'a>(name: Option<&'a str>, id: &'a str) -> &'a str {
    match name {
        Some(name) if !name.trim().is_empty() => name,
        _ => id,
    }
}

/// The form in which names are compared: trimmed, in lower case and composed.
pub fn name_key(name: &Text<'_>) -> Text<'static> {
    composed(uncomposed_key(name))
}

/// [`name_key`] as the reference has it, which tells Unicode's forms apart.
pub fn uncomposed_key(name: &Text<'_>) -> Text<'static> {
    name.trim().to_lowercase()
}

/// Tries the trimmed target as an id, as a name, and then, if allowed, as the start of an id.
pub fn resolve<'a, T>(
    candidates: impl Iterator<Item = (T, &'a Address)> + Clone,
    target: &Text<'_>,
    id_prefixes: bool,
) -> Result<T, Unresolved<T>> {
    let target = target.trim();
    if target.is_empty() {
        return Err(Unresolved::NotFound);
    }
    let matching = |test: &dyn Fn(&Address) -> bool| -> Vec<T> {
        candidates
            .clone()
            .filter(|(_, address)| test(address))
            .map(|(candidate, _)| candidate)
            .collect()
    };
    if let Some(found) = matching(&|address| address.id == target).into_iter().next() {
        return Ok(found);
    }
    let key = name_key(&target);
    let named = matching(&|address| {
        address
            .name
            .as_ref()
            .is_some_and(|name| name_key(name) == key)
    });
    if !named.is_empty() || !id_prefixes {
        return only(named, Unresolved::SharedName);
    }
    let prefixed = matching(&|address| address.id.as_bytes().starts_with(target.as_bytes()));
    only(prefixed, Unresolved::SharedPrefix)
}

/// The one match. `several` says what more than one have in common.
fn only<T>(mut matches: Vec<T>, several: fn(Vec<T>) -> Unresolved<T>) -> Result<T, Unresolved<T>> {
    if matches.len() > 1 {
        return Err(several(matches));
    }
    matches.pop().ok_or(Unresolved::NotFound)
}

/// The name that a target was most likely meant to be, if any is close.
pub fn nearest_name<'a>(
    names: impl Iterator<Item = &'a Text<'a>>,
    target: &Text<'_>,
) -> Option<&'a Text<'a>> {
    // The distance takes quadratic time, and nobody types a longer name.
    let is_short = |name: &Text<'_>| name.as_bytes().len() <= 128;
    if !is_short(target) {
        return None;
    }
    let target = name_key(target).to_string();
    let mut nearest = None;
    let mut best = 0.0;
    for name in names.filter(|name| is_short(name)) {
        let likeness = strsim::normalized_damerau_levenshtein(&name_key(name).to_string(), &target);
        if likeness > 0.65 && likeness >= best {
            best = likeness;
            nearest = Some(name);
        }
    }
    nearest
}

/// The refusal of a target that matches nothing.
pub const NOT_FOUND: &str = "Session not found";

impl<T> Unresolved<T> {
    /// The kind of refusal.
    pub fn code(&self) -> Code {
        if matches!(self, Self::NotFound) {
            Code::NotFound
        } else {
            Code::Ambiguous
        }
    }

    /// The refusal, quoting `target` as it was written.
    pub fn reason<'a>(
        &'a self,
        target: &Text<'_>,
        address: impl Fn(&'a T) -> &'a Address,
    ) -> Text<'static> {
        match self {
            Self::NotFound => NOT_FOUND.into(),
            Self::SharedName(_) => Text::concat(&[
                &"Multiple sessions named \"",
                target,
                &"\" are connected. Use the session ID instead.",
            ]),
            Self::SharedPrefix(matches) => {
                let label = |Address { id, name }: &Address| {
                    Text::concat(&[
                        name.as_ref().unwrap_or(&"Unnamed session".into()),
                        &" (",
                        id,
                        &")",
                    ])
                };
                let labels: Vec<_> = matches.iter().map(address).map(label).collect();
                let advice = ". Use a longer ID or an exact session name.";
                let labels = labels.join(&b", "[..]);
                Text::concat(&[
                    &"Ambiguous session ID prefix \"",
                    target,
                    &"\" matches: ",
                    &labels,
                    &advice,
                ])
            }
        }
    }
}
