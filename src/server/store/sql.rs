//! The store's format.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use rusqlite::{Connection, Row, Transaction, TransactionBehavior, params};

use crate::address::target::Address;
use crate::broker::stored::{
    DedupKey, Mail, Mailbox, MessageKey, SeenMailbox, SenderKey, Stored, Write,
};
use crate::time::Now;
use crate::wire::{Text, json};

/// Kept in `PRAGMA user_version`. The hashes behind `key`, `signature` and `sender` are part of the format.
const FORMAT: u32 = 1;

/// Names and paths are blobs of WTF-8, as they may hold unpaired surrogates. Times are epoch milliseconds.
/// `sessions` has the mailboxes, and `letters` the unread messages. A negative `letters.seen` is the id of a
/// row in `bodies`. Only earlier releases write to `collected` the keys of the mail that they have delivered.
const SCHEMA: &str = "
    CREATE TABLE sessions (id BLOB NOT NULL UNIQUE, name BLOB, grp BLOB NOT NULL, cwd BLOB NOT NULL, seen INTEGER NOT NULL);
    CREATE TABLE letters (
        id BLOB NOT NULL, name BLOB, grp BLOB NOT NULL, cwd BLOB NOT NULL, seen INTEGER NOT NULL,
        key BLOB NOT NULL UNIQUE, signature INTEGER NOT NULL, sender BLOB NOT NULL,
        from_session TEXT NOT NULL, message TEXT NOT NULL, expires INTEGER NOT NULL
    );
    CREATE TABLE collected (key BLOB NOT NULL UNIQUE, signature INTEGER NOT NULL, until INTEGER NOT NULL);
    CREATE INDEX collected_until ON collected (until);
";

/// The first releases have no such table, and open a file that has one. An index on `key` would make each commit write
/// a page for each message, so [`Database`] keeps one in memory.
const STATES: &str = "CREATE TABLE IF NOT EXISTS states (key BLOB NOT NULL, state TEXT NOT NULL)";

/// `bodies` has each message to everyone once. In its rows of `letters` is [`ELSEWHERE`], for a release that knows no such
/// table. `team` has the pools and the claims.
const TEAM: &str = "
    CREATE TABLE IF NOT EXISTS bodies (id INTEGER PRIMARY KEY, message TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS team (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
";
const ELSEWHERE: &str = r#"{"id":"everyone","timestamp":0,"content":{"text":"A message to everyone is lost: a newer intercom-native had stored it."}}"#;

/// The store, open for writing.
pub struct Database {
    connection: Connection,
    /// `None` until it is read, and after a failure.
    index: Option<Index>,
}

/// What is known of the file without a query.
struct Index {
    state_rows: StateRows,
    bodies: HashSet<i64>,
}

type StateRows = HashMap<MessageKey, i64>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has format {0}, from a newer intercom-native, and this one reads format {FORMAT}")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its directory has been deleted or replaced")]
    DirectoryGone,
}

pub fn read(db: &mut Connection, now: Now) -> Result<Stored, Failure> {
    let db = db.transaction()?;
    if !has_schema(&db)? {
        return Ok(Stored::default());
    }
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Failure::Damaged(verdict));
    }
    let mut bodies = HashMap::new();
    let mut team = Vec::new();
    if db.table_exists(None, "team")? {
        let pair = |row: &Row<'_>| Ok((row.get(0)?, row.get(1)?));
        let stored = rows(&db, "SELECT id, message FROM bodies", pair)?;
        bodies.extend(
            stored
                .into_iter()
                .flatten()
                .map(|(id, text)| (id, Body::Stored(text))),
        );
        team = rows(&db, "SELECT key, value FROM team", |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?;
    }
    let mail = rows(&db, "SELECT * FROM letters ORDER BY rowid", |row| {
        read_mail(row, &mut bodies)
    })?;
    let mut states = Vec::new();
    if db.table_exists(None, "states")? {
        states = rows(&db, "SELECT * FROM states ORDER BY rowid", read_state)?;
    }
    let acked = format!(
        "SELECT key, signature FROM collected WHERE until >= {}",
        now.unix
    );
    let acked = rows(&db, &acked, |row| {
        Ok((MessageKey(hash(row, "key")?), number(row, "signature")?))
    })?;
    let mailboxes = rows(
        &db,
        "SELECT * FROM sessions ORDER BY rowid",
        read_seen_mailbox,
    )?;
    Ok(Stored {
        unreadable: mail.iter().filter(|row| row.is_none()).count(),
        mailboxes: mailboxes.into_iter().flatten().collect(),
        mail: mail.into_iter().flatten().collect(),
        states: states.into_iter().flatten().collect(),
        team: team.into_iter().flatten().collect(),
        acked: acked.into_iter().flatten().collect(),
    })
}

/// Makes a connection ready for `write`, creating the tables in a new file.
pub fn prepare(mut db: Connection) -> Result<Database, Failure> {
    has_schema(&db)?;
    // A commit then outlasts any crash of the process without waiting for the disk. A power cut can undo the
    // last ones, but damages nothing.
    db.execute_batch(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA cache_size = -256; PRAGMA journal_size_limit = 4500000;",
    )?;
    let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !has_schema(&setup)? {
        setup.execute_batch(SCHEMA)?;
        setup.pragma_update(None, "user_version", FORMAT)?;
    }
    setup.execute_batch(STATES)?;
    setup.execute_batch(TEAM)?;
    setup.commit()?;
    Ok(Database {
        connection: db,
        index: None,
    })
}

pub fn write(database: &mut Database, batch: &[Write]) -> Result<(), Failure> {
    let db = database
        .connection
        .transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut index = match database.index.take() {
        Some(known) => known,
        None => Index {
            state_rows: read_state_rows(&db)?,
            bodies: read_body_ids(&db)?,
        },
    };
    for write in batch {
        apply(&db, &mut index, write)?;
    }
    if !index.bodies.is_empty() && batch.iter().any(|it| matches!(it, Write::DeleteMail(_))) {
        let unused = "DELETE FROM bodies WHERE id NOT IN (SELECT seen FROM letters WHERE seen < 0)";
        run(&db, unused, params![])?;
        index.bodies = read_body_ids(&db)?;
    }
    db.commit()?;
    database.index = Some(index);
    Ok(())
}

fn read_body_ids(db: &Transaction<'_>) -> rusqlite::Result<HashSet<i64>> {
    let ids = rows(db, "SELECT id FROM bodies", |row| row.get(0))?;
    Ok(ids.into_iter().flatten().collect())
}

fn read_state_rows(db: &Transaction<'_>) -> rusqlite::Result<StateRows> {
    let found = rows(db, "SELECT rowid, key FROM states", |row| {
        Ok((MessageKey(hash(row, "key")?), row.get(0)?))
    })?;
    Ok(found.into_iter().flatten().collect())
}

fn apply(db: &Transaction<'_>, index: &mut Index, write: &Write) -> rusqlite::Result<()> {
    let Index { state_rows, bodies } = index;
    match write {
        Write::Remember(seen) => insert_mailbox(db, seen),
        Write::Forget(id) => run(
            db,
            "DELETE FROM sessions WHERE id = ?",
            params![id.as_bytes()],
        ),
        Write::PutMail(mail) => insert_mail(db, mail, bodies),
        Write::DeleteMail(key) => run(
            db,
            "DELETE FROM letters WHERE key = ?",
            params![key.0.to_be_bytes()],
        ),
        Write::PutState(key, state) => {
            let values = params![key.0.to_be_bytes(), json::decode(state.as_bytes())];
            run(db, "INSERT INTO states VALUES (?, ?)", values)?;
            delete_state(db, state_rows.insert(*key, db.last_insert_rowid()))
        }
        Write::DeleteState(key) => delete_state(db, state_rows.remove(key)),
        Write::PutTeamEntry(key, value) => {
            run(db, "REPLACE INTO team VALUES (?, ?)", params![key, value])
        }
        Write::DeleteTeamEntry(key) => run(db, "DELETE FROM team WHERE key = ?", params![key]),
    }
}

fn delete_state(db: &Transaction<'_>, row: Option<i64>) -> rusqlite::Result<()> {
    match row {
        Some(row) => run(db, "DELETE FROM states WHERE rowid = ?", params![row]),
        None => Ok(()),
    }
}

fn insert_mailbox(db: &Transaction<'_>, seen: &SeenMailbox) -> rusqlite::Result<()> {
    let Address { id, name } = seen.mailbox.address();
    let directory = seen.mailbox.directory();
    let values = params![
        id.as_bytes(),
        name.as_ref().map(Text::as_bytes),
        seen.mailbox.group().as_bytes(),
        directory.as_bytes(),
        seen.seen_at.cast_signed(),
    ];
    run(db, "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)", values)
}

fn insert_mail(
    db: &Transaction<'_>,
    mail: &Mail,
    bodies: &mut HashSet<i64>,
) -> rusqlite::Result<()> {
    let mut body_id = 0;
    let mut message = &mail.message[..];
    if let Some(name) = mail.shared_body {
        body_id = name.cast_signed() | i64::MIN;
        if bodies.insert(body_id) {
            let values = params![body_id, json::decode(message)];
            run(db, "REPLACE INTO bodies VALUES (?, ?)", values)?;
        }
        message = ELSEWHERE.as_bytes();
    }
    let Address { id, name } = mail.to.address();
    let directory = mail.to.directory();
    let values = params![
        id.as_bytes(),
        name.as_ref().map(Text::as_bytes),
        mail.to.group().as_bytes(),
        directory.as_bytes(),
        body_id,
        mail.dedup_key.key.0.to_be_bytes(),
        mail.dedup_key.signature.cast_signed(),
        mail.dedup_key.sender.0.to_be_bytes(),
        json::decode(mail.from.as_bytes()),
        json::decode(message),
        mail.expires.cast_signed(),
    ];
    run(
        db,
        "REPLACE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        values,
    )
}

fn run(db: &Transaction<'_>, sql: &str, values: &[&dyn rusqlite::ToSql]) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

/// False for a new file.
fn has_schema(db: &Connection) -> Result<bool, Failure> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 if db.table_exists(None, "letters")? => {
            Err(Failure::Damaged("it has no format version".into()))
        }
        0 => Ok(false),
        FORMAT => Ok(true),
        newer => Err(Failure::Newer(newer)),
    }
}

/// A row that cannot be read is `None`, and costs nothing but itself.
fn rows<T>(
    db: &Connection,
    sql: &str,
    mut read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<Option<T>>> {
    db.prepare(sql)?
        .query_map([], |row| Ok(read(row).ok()))?
        .collect()
}

fn read_state(row: &Row<'_>) -> rusqlite::Result<(MessageKey, String)> {
    Ok((MessageKey(hash(row, "key")?), row.get("state")?))
}

fn read_mailbox(row: &Row<'_>) -> rusqlite::Result<Arc<Mailbox>> {
    let text = |column| row.get::<_, Vec<u8>>(column).map(Text::from_wtf8);
    let address = Address {
        id: text("id")?,
        name: row.get::<_, Option<Vec<u8>>>("name")?.map(Text::from_wtf8),
    };
    Ok(Mailbox::stored(address, text("grp")?, text("cwd")?))
}

fn read_seen_mailbox(row: &Row<'_>) -> rusqlite::Result<SeenMailbox> {
    Ok(SeenMailbox {
        mailbox: read_mailbox(row)?,
        seen_at: number(row, "seen")?,
    })
}

/// A row of `bodies`.
enum Body {
    Stored(String),
    /// It has been checked, as part of some mail.
    Checked(Bytes),
}

fn read_mail(row: &Row<'_>, bodies: &mut HashMap<i64, Body>) -> rusqlite::Result<Mail> {
    let dedup_key = DedupKey {
        key: MessageKey(hash(row, "key")?),
        signature: number(row, "signature")?,
        sender: SenderKey(hash(row, "sender")?),
    };
    let from: String = row.get("from_session")?;
    let to = read_mailbox(row)?;
    let expires = number(row, "expires")?;
    let parse = |message: &str| {
        Mail::parse(dedup_key, Arc::clone(&to), &from, message, expires)
            .ok_or(rusqlite::Error::InvalidQuery)
    };
    let mut mail = parse(&row.get::<_, String>("message")?)?;
    let body_id: i64 = row.get("seen")?;
    if body_id < 0 {
        let body = bodies
            .get_mut(&body_id)
            .ok_or(rusqlite::Error::InvalidQuery)?;
        mail.message = match body {
            Body::Stored(text) => parse(text)?.message,
            Body::Checked(message) => message.clone(),
        };
        *body = Body::Checked(mail.message.clone());
    }
    Ok(mail)
}

fn hash(row: &Row<'_>, column: &str) -> rusqlite::Result<u128> {
    row.get(column).map(u128::from_be_bytes)
}

fn number(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
