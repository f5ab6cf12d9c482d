//! `replies.db`: who sent each message that was fetched from a named mailbox, so that a later process can answer it by its id.

use rusqlite::{Connection, Row, params};

use super::{Message, NamedMailbox};

use crate::error::{Code, Error};
use crate::os::files;
use crate::os::paths::Paths;
use crate::server::history::Party;
use crate::time::RECENT_ENTRIES;

/// Kept in `PRAGMA user_version`.
const FORMAT: u32 = 1;
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS messages (
    id TEXT NOT NULL, desk TEXT NOT NULL, desk_group TEXT NOT NULL,
    sender_id TEXT NOT NULL, sender_name TEXT, sender_group TEXT NOT NULL,
    UNIQUE (id, desk, desk_group, sender_id)
)";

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

pub(super) fn note(
    paths: &Paths,
    mailbox: &NamedMailbox,
    messages: &[Message],
) -> Result<(), Error> {
    with_db(paths, |db| {
        let db = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        for Message { id, from, .. } in messages {
            let values = params![
                id,
                mailbox.name,
                mailbox.group,
                from.id,
                from.name,
                from.group
            ];
            db.prepare_cached("REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)")?
                .execute(values)?;
        }
        db.execute(
            "DELETE FROM messages WHERE rowid <= last_insert_rowid() - ?",
            [RECENT_ENTRIES as i64],
        )?;
        Ok(db.commit()?)
    })
}

/// The one message that has this id, or an id that starts with these 8 or more characters. `mailbox` and `sender`
/// narrow the choice.
pub fn find(
    paths: &Paths,
    id: &str,
    mailbox: Option<&str>,
    sender: Option<&str>,
) -> Result<Origin, Error> {
    let query = "SELECT * FROM messages WHERE id = ?1 OR (length(?2) >= 8 AND substr(id, 1, length(?2)) = ?2) OR id = ?2";
    let read = |db: &mut Connection| {
        Ok(db
            .prepare(query)?
            .query_map([id, id.trim()], origin)?
            .collect::<Result<_, _>>()?)
    };
    let mut found: Vec<Origin> = if paths.replies().exists() {
        with_db(paths, read)?
    } else {
        Vec::new()
    };
    found.retain(|it| mailbox.is_none_or(|name| it.mailbox.is_called(name)));
    found.retain(|it| sender.is_none_or(|sender| it.sender.is_called(sender)));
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

fn with_db<T>(
    paths: &Paths,
    work: impl FnOnce(&mut Connection) -> Result<T, Failure>,
) -> Result<T, Error> {
    let path = paths.replies();
    // SQLite would create it for all to read.
    files::open_guard(&path)?;
    let run = || {
        let mut db = Connection::open(&path)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => db.execute_batch(&format!("{SCHEMA}; PRAGMA user_version = {FORMAT}"))?,
            FORMAT => {}
            newer => {
                return Err(format!("it has format {newer}, from a newer intercom-native").into());
            }
        }
        work(&mut db)
    };
    run().map_err(|cause: Failure| {
        Code::MailFailed.error(format!("Cannot use {}: {cause}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let paths = Paths::new(dir.path());
        files::create_dir(&paths.dir()).unwrap();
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
        } = find(&paths, "01234567", Some("Bot"), Some("ALICE")).unwrap();
        assert_eq!(
            [id, mailbox.name, mailbox.group, sender.id.unwrap(), group],
            ["0123456789", "bot", "home", "s1", "away"]
        );

        db.pragma_update(None, "user_version", 2).unwrap();
        assert!(
            find(&paths, "01234567", None, None)
                .unwrap_err()
                .to_string()
                .contains("format 2")
        );
    }
}
