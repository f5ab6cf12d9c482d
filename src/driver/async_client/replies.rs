//! Who sent a message that a named mailbox has had, so that it can be answered by its id.
//!
//! The broker knows. Earlier releases kept this in `replies.db`, which is still read and no longer written.

use rusqlite::{Connection, OpenFlags, Row};

use super::{AsyncClient, Message, MessageStatus, NamedMailbox};
use crate::client::needs_this_release;
use crate::error::{Code, Error};
use crate::os::paths::Paths;
use crate::server::history::Party;
use crate::time::RECENT_ENTRIES;
use crate::wire::frames::Query;

/// Kept in `PRAGMA user_version`.
const FORMAT: u32 = 1;

type Failure = Box<dyn std::error::Error>;

/// A message that can be answered.
#[derive(Debug, Clone)]
pub struct Origin {
    /// Never a prefix.
    pub id: String,
    /// Who got it.
    pub mailbox: NamedMailbox,
    /// Who sent it.
    pub sender: Party,
    /// From which group.
    pub group: String,
}

impl Origin {
    fn of(status: MessageStatus) -> Self {
        Self {
            id: status.id,
            mailbox: NamedMailbox {
                name: status.to.name.unwrap_or_default(),
                group: status.to.group,
            },
            sender: Party {
                id: Some(status.from.id),
                name: status.from.name,
            },
            group: status.from.group,
        }
    }
}

impl AsyncClient {
    /// The one message that has this id, or an id that starts with these 8 or more characters. `mailbox` and `sender`
    /// narrow the choice.
    pub async fn origin(
        &self,
        id: &str,
        mailbox: Option<&str>,
        sender: Option<&str>,
    ) -> Result<Origin, Error> {
        let fits = |it: &Origin| {
            mailbox.is_none_or(|name| it.mailbox.is_called(name))
                && sender.is_none_or(|sender| it.sender.is_called(sender))
        };
        let mut found = Vec::new();
        if self.knows_states() {
            let statuses = self.statuses(Query::Received(id.into())).await?;
            found.extend(statuses.into_iter().map(Origin::of).filter(fits));
        }
        if found.is_empty() {
            let state = self.state.borrow();
            found.extend(
                state
                    .origins
                    .iter()
                    .filter(|it| is_named_by(&it.id, id) && fits(it))
                    .cloned(),
            );
        }
        if found.is_empty() {
            found.extend(
                read_file(&self.destination.paths, id)?
                    .into_iter()
                    .filter(fits),
            );
        }
        if found.is_empty() && !self.knows_states() && self.identity.listed_as.is_none() {
            return Err(needs_this_release("Replying by id"));
        }
        choose(found, id)
    }

    /// A process that stays can answer what it has fetched, whatever its broker has forgotten.
    pub(super) fn note_origins(&self, messages: &[Message]) {
        let Some(mailbox) = &self.identity.mailbox else {
            return;
        };
        self.state.send_if_modified(|state| {
            for Message { id, from, .. } in messages {
                if state.origins.len() == RECENT_ENTRIES {
                    state.origins.pop_front();
                }
                let sender = Party {
                    id: Some(from.id.clone()),
                    name: from.name.clone(),
                };
                state.origins.push_back(Origin {
                    id: id.clone(),
                    mailbox: mailbox.clone(),
                    sender,
                    group: from.group.clone(),
                });
            }
            false
        });
    }
}

fn is_named_by(id: &str, typed: &str) -> bool {
    let trimmed = typed.trim();
    id == typed || id == trimmed || (trimmed.len() >= 8 && id.starts_with(trimmed))
}

fn choose(mut found: Vec<Origin>, id: &str) -> Result<Origin, Error> {
    found.sort_by(|a, b| (&a.id, &a.sender.id).cmp(&(&b.id, &b.sender.id)));
    found.dedup_by(|a, b| a.id == b.id && a.sender.id == b.sender.id && a.mailbox == b.mailbox);
    if found.iter().any(|it| it.id == id) {
        found.retain(|it| it.id == id);
    }
    if found.len() > 1 {
        let describe = |it: &Origin| {
            format!(
                "{} from {} to {}",
                it.id,
                it.sender.id.as_deref().unwrap_or_default(),
                it.mailbox.name
            )
        };
        let choices: Vec<_> = found.iter().map(describe).collect();
        return Err(Code::Ambiguous.error(format!(
            "Several messages match \"{id}\": {}",
            choices.join(", ")
        )));
    }
    found.pop().ok_or_else(|| {
        Code::NotFound.error(format!("No message with the id \"{id}\" has been received"))
    })
}

fn origin(row: &Row<'_>) -> rusqlite::Result<Origin> {
    Ok(Origin {
        id: row.get("id")?,
        mailbox: NamedMailbox {
            name: row.get("desk")?,
            group: row.get("desk_group")?,
        },
        sender: Party {
            id: row.get("sender_id")?,
            name: row.get("sender_name")?,
        },
        group: row.get("sender_group")?,
    })
}

fn read_file(paths: &Paths, id: &str) -> Result<Vec<Origin>, Error> {
    let path = paths.replies();
    if !path.exists() {
        return Ok(Vec::new());
    }
    let read = || -> Result<Vec<Origin>, Failure> {
        let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => return Ok(Vec::new()),
            FORMAT => {}
            newer => {
                return Err(format!("it has format {newer}, from a newer intercom-native").into());
            }
        }
        let mut query = db.prepare("SELECT * FROM messages")?;
        let all = query
            .query_map([], origin)?
            .collect::<Result<Vec<_>, _>>()?;
        Ok(all
            .into_iter()
            .filter(|it| is_named_by(&it.id, id))
            .collect())
    };
    read().map_err(|cause| {
        Code::MailFailed.error(format!(
            "The broker knows no message with that id, and {} cannot be read: {cause}",
            path.display()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let paths = Paths::new(dir.path());
        crate::os::files::create_dir(&paths.dir()).unwrap();
        let db = Connection::open(paths.replies()).unwrap();
        db.execute_batch(
            "CREATE TABLE messages (id TEXT NOT NULL, desk TEXT NOT NULL, desk_group TEXT NOT NULL,
                 sender_id TEXT NOT NULL, sender_name TEXT, sender_group TEXT NOT NULL,
                 UNIQUE (id, desk, desk_group, sender_id));
             INSERT INTO messages VALUES ('0123456789', 'bot', 'home', 's1', 'alice', 'away');
             PRAGMA user_version = 1",
        )
        .unwrap();
        let Origin {
            id,
            mailbox,
            sender,
            group,
        } = read_file(&paths, "01234567").unwrap().remove(0);
        assert_eq!(
            [id, mailbox.name, mailbox.group, sender.id.unwrap(), group],
            ["0123456789", "bot", "home", "s1", "away"]
        );

        db.pragma_update(None, "user_version", 2).unwrap();
        assert!(
            read_file(&paths, "01234567")
                .unwrap_err()
                .to_string()
                .contains("format 2")
        );
    }
}
