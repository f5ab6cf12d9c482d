//! The store's format.

use rusqlite::{Connection, Row, Transaction, TransactionBehavior, params};

use crate::address::target::Address;
use crate::broker::mail::{DedupKey, Known, Record, Stored, Write};
use crate::time::{Now, RECENT_ENTRIES};
use crate::wire::{Text, json};

/// Kept in `PRAGMA user_version`. The hashes behind `key`, `signature` and `sender` are part of the format.
const FORMAT: u32 = 1;

/// Names and paths are blobs of WTF-8, as they may hold unpaired surrogates. Times are epoch milliseconds.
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

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has format {0}, from a newer intercom-native, and this one reads format {FORMAT}")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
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
    let letters: Option<Vec<Record>> = rows(&db, "SELECT * FROM letters ORDER BY rowid", letter)?
        .into_iter()
        .collect();
    let collected = format!(
        "SELECT key, signature FROM collected WHERE until >= {} ORDER BY rowid",
        now.unix
    );
    Ok(Stored {
        known: rows(&db, "SELECT * FROM sessions ORDER BY rowid", known)?,
        letters: letters.ok_or_else(|| Failure::Damaged("a held message is not valid".into()))?,
        collected: rows(&db, &collected, |row| {
            Ok((key(row, "key")?, number(row, "signature")?))
        })?,
    })
}

/// Makes a connection ready for `write`, creating the tables in a new file.
pub fn prepare(mut db: Connection) -> Result<Connection, Failure> {
    has_schema(&db)?;
    // A commit then outlasts any crash of the process without waiting for the disk. A power cut can undo the
    // last ones, but damages nothing.
    db.execute_batch(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA cache_size = -256; PRAGMA journal_size_limit = 1048576;",
    )?;
    let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !has_schema(&setup)? {
        setup.execute_batch(SCHEMA)?;
        setup.pragma_update(None, "user_version", FORMAT)?;
    }
    setup.commit()?;
    Ok(db)
}

pub fn write(db: &mut Connection, batch: &[Write], now: Now) -> Result<(), Failure> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for write in batch {
        apply(&db, write, now)?;
    }
    Ok(db.commit()?)
}

fn apply(db: &Transaction<'_>, write: &Write, now: Now) -> rusqlite::Result<usize> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values);
    let discard = |dedup_key: &DedupKey| {
        run(
            "DELETE FROM letters WHERE key = ?",
            params![dedup_key.key.to_be_bytes()],
        )
    };
    match write {
        Write::Remember(known) => {
            let (id, name, group, cwd, seen) = columns(known);
            run(
                "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)",
                params![id, name, group, cwd, seen],
            )
        }
        Write::Forget(id) => run("DELETE FROM sessions WHERE id = ?", params![id.as_bytes()]),
        Write::Hold(letter) => {
            let (
                (id, name, group, cwd, seen),
                DedupKey {
                    key,
                    signature,
                    sender,
                },
            ) = (columns(&letter.to), letter.dedup_key);
            let (key, signature, sender) = (
                key.to_be_bytes(),
                signature.cast_signed(),
                sender.to_be_bytes(),
            );
            let (from, message) = (
                json::decode(letter.from.as_bytes()),
                json::decode(letter.message.as_bytes()),
            );
            let expires = letter.expires.cast_signed();
            let values = params![
                id, name, group, cwd, seen, key, signature, sender, from, message, expires
            ];
            run(
                "REPLACE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                values,
            )
        }
        Write::Collect(dedup_key, until) => {
            let values = params![
                dedup_key.key.to_be_bytes(),
                dedup_key.signature.cast_signed(),
                until.cast_signed()
            ];
            run(
                "DELETE FROM collected WHERE until < ?",
                params![now.unix.cast_signed()],
            )?;
            run("REPLACE INTO collected VALUES (?, ?, ?)", values)?;
            run(
                "DELETE FROM collected WHERE rowid <= last_insert_rowid() - ?",
                params![RECENT_ENTRIES as i64],
            )?;
            discard(dedup_key)
        }
        Write::Renew(dedup_key, expires) => run(
            "UPDATE letters SET expires = ? WHERE key = ?",
            params![expires.cast_signed(), dedup_key.key.to_be_bytes()],
        ),
        Write::Discard(dedup_key) => discard(dedup_key),
    }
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

fn rows<T>(
    db: &Connection,
    sql: &str,
    read: fn(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare(sql)?.query_map([], read)?.collect()
}

type SessionColumns<'a> = (&'a [u8], Option<&'a [u8]>, &'a [u8], &'a [u8], i64);

fn columns(
    Known {
        address,
        group,
        cwd,
        seen,
    }: &Known,
) -> SessionColumns<'_> {
    (
        address.id.as_bytes(),
        address.name.as_ref().map(Text::as_bytes),
        group.as_bytes(),
        cwd.as_bytes(),
        seen.cast_signed(),
    )
}

fn known(row: &Row<'_>) -> rusqlite::Result<Known> {
    let text = |column| row.get::<_, Vec<u8>>(column).map(Text::from_wtf8);
    let address = Address {
        id: text("id")?,
        name: row.get::<_, Option<Vec<u8>>>("name")?.map(Text::from_wtf8),
    };
    Ok(Known {
        address,
        group: text("grp")?,
        cwd: text("cwd")?,
        seen: number(row, "seen")?,
    })
}

fn letter(row: &Row<'_>) -> rusqlite::Result<Option<Record>> {
    let dedup_key = DedupKey {
        key: key(row, "key")?,
        signature: number(row, "signature")?,
        sender: key(row, "sender")?,
    };
    let (from, message): (String, String) = (row.get("from_session")?, row.get("message")?);
    Ok(Record::new(
        dedup_key,
        known(row)?,
        &from,
        &message,
        number(row, "expires")?,
    ))
}

fn key(row: &Row<'_>, column: &str) -> rusqlite::Result<u128> {
    row.get(column).map(u128::from_be_bytes)
}

fn number(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
