//! Which session gets which name, and so whose mail.
//!
//! Each name has a file, which says who had it last. A session's server holds a lock on that file while it lives.

use std::fs::{self, File};
use std::io::{Seek as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Host, process};
use crate::address::spelling::{composed, directory_key};
use crate::address::target::name_key;
use crate::driver::async_client::{NamedMailbox, Row};
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::files;
use crate::os::paths::Paths;

/// The variable with which a user names a session.
pub const NAME_VARIABLE: &str = "INTERCOM_NAME";

/// How long after its last use a name is kept from other projects: as long as mail for it lasts.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How long after its last use a name's file is removed.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// How many conversations a name remembers. Each `/clear` starts one.
const MAX_SESSION_IDS: usize = 20;
const MAX_DIRECTORY_CHARS: usize = 24;

/// A session that needs a name.
#[derive(Debug, Clone)]
pub struct Applicant {
    /// The directory of the names' files.
    pub store: PathBuf,
    /// What runs it.
    pub host: Host,
    /// Its project.
    pub directory: PathBuf,
    /// The group in which the name is.
    pub group: String,
    /// What `INTERCOM_NAME` says.
    pub wanted: Option<String>,
    /// The host's id for its conversation, if that is known.
    pub session_id: Option<String>,
    /// Whether a person has opened it. Otherwise it is no restart of another session, and gets no such session's mail.
    pub is_interactive: bool,
}

/// A name that no other session can take while this lives.
#[derive(Debug)]
pub struct Reservation {
    file: File,
    path: PathBuf,
    entry: Entry,
}

/// What a name's file holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    group: String,
    /// The name without the number that tells it from others.
    stem: String,
    host: Host,
    directory: String,
    session_ids: Vec<String>,
    /// The conversations of those who had the name before.
    former_ids: Vec<String>,
    /// Its session has gone on under another name.
    is_given_up: bool,
}

impl Applicant {
    /// The session that has started this process, as far as its variables and its command line tell.
    pub fn of_this_process(env: &Environment, host: Host, group: String) -> Self {
        let session_id = env
            .get("CLAUDE_CODE_SESSION_ID")
            .filter(|_| host == Host::Claude);
        let arguments = process::host_of(std::process::id()).map(process::arguments_of);
        let mut applicant = Self {
            store: Paths::of(env).names(),
            host,
            directory: std::env::current_dir().unwrap_or_default(),
            group,
            wanted: None,
            session_id: session_id.map(|id| id.to_string_lossy().into()),
            is_interactive: host.is_interactive(env, &arguments.unwrap_or_default()),
        };
        applicant.want_name_from(env);
        applicant
    }

    /// Takes the name that a shell's variables ask for, if any.
    pub fn want_name_from(&mut self, env: &Environment) {
        let typed = env
            .get(NAME_VARIABLE)
            .map(|it| it.to_string_lossy())
            .filter(|it| !it.trim().is_empty());
        self.wanted = match typed
            .map(|name| NamedMailbox::check_name(&name))
            .transpose()
        {
            Ok(name) => name,
            Err(problem) => {
                tracing::warn!("Ignoring {NAME_VARIABLE}: {problem}");
                None
            }
        };
    }

    /// The name that its conversation had, or else the one that a session here has left mail under, or else the first
    /// that is free. `rows` is the group's list.
    pub fn choose(&self, rows: &[Row]) -> Result<Reservation, Error> {
        if let Some(resumed) = self.resume(rows) {
            return Ok(resumed);
        }
        // A conversation that has had a name is nobody's successor, although that name is taken.
        let is_new = !self.session_id.as_ref().is_some_and(|id| {
            let has_had =
                |entry: &Entry| entry.session_ids.contains(id) || entry.former_ids.contains(id);
            self.entries().iter().any(|(entry, _)| has_had(entry))
        });
        let stem = self.stem();
        let name = |number: usize| match number {
            1 => stem.clone(),
            _ => format!("{stem}-{number}"),
        };
        let mut first_free = None;
        for number in 1.. {
            let name = name(number);
            let (earlier, age) = read(&self.path(&self.group, &name)).unzip();
            if earlier.is_none() && first_free.is_some() {
                break;
            }
            let has_mail = rows_of(rows, &name).any(|row| row.held_mail > 0);
            let is_asked_for = self.wanted.is_some() && number == 1;
            let is_successor = earlier
                .as_ref()
                .is_none_or(|it| is_new && self.succeeds(it, &stem));
            let is_abandoned = earlier.as_ref().is_some_and(|it| it.is_given_up)
                || age.is_some_and(|age| age > KEPT_FOR);
            let may_take = if has_mail {
                is_asked_for || (is_successor && self.is_interactive)
            } else {
                is_asked_for || is_successor || is_abandoned
            };
            if !may_take || is_in_use(rows, &name) {
                continue;
            }
            let Some(reservation) = self.lock(self.entry(&self.group, name, stem.clone()))? else {
                continue;
            };
            if has_mail || is_asked_for {
                return Ok(reservation);
            }
            first_free.get_or_insert(reservation);
        }
        Ok(first_free.expect("the loop ends only once one is found"))
    }

    /// The name that its conversation had last, if that is free.
    pub fn resume(&self, rows: &[Row]) -> Option<Reservation> {
        let session_id = self.session_id.as_ref()?;
        let mut entries = self.entries();
        entries.retain(|(it, _)| {
            it.host == self.host
                && it.group == self.group
                && it.session_ids.contains(session_id)
                && self
                    .wanted
                    .as_ref()
                    .is_none_or(|wanted| is_same_name(wanted, &it.stem))
        });
        let (entry, _) = entries.into_iter().min_by_key(|&(_, age)| age)?;
        if is_in_use(rows, &entry.name) {
            return None;
        }
        self.lock(entry).ok()?
    }

    /// A name that the agent has picked.
    pub fn pick(&self, mailbox: &NamedMailbox) -> Result<Reservation, Error> {
        let entry = self.entry(&mailbox.group, mailbox.name.clone(), mailbox.name.clone());
        self.lock(entry)?.ok_or_else(|| {
            Code::IdInUse.error(format!(
                "Another session has the name \"{}\". Choose another",
                mailbox.name
            ))
        })
    }

    /// Each name's entry and its age. Those that are very old are removed.
    fn entries(&self) -> Vec<(Entry, Duration)> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.store).into_iter().flatten().flatten() {
            match read(&file.path()) {
                Some((_, age)) if age > FORGOTTEN_AFTER => _ = fs::remove_file(file.path()),
                Some(found) => entries.push(found),
                None => {}
            }
        }
        entries
    }

    fn stem(&self) -> String {
        if let Some(wanted) = &self.wanted {
            return wanted.clone();
        }
        let directory = self.directory.file_name().unwrap_or_default();
        let directory: String = composed((*directory.to_string_lossy()).into())
            .to_string()
            .chars()
            .take(MAX_DIRECTORY_CHARS)
            .collect();
        let directory = directory.to_lowercase();
        let mut words = vec![self.host.command()];
        words.extend(
            directory
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty()),
        );
        words.join("-")
    }

    fn succeeds(&self, earlier: &Entry, stem: &str) -> bool {
        !earlier.is_given_up
            && earlier.host == self.host
            && is_same_name(&earlier.stem, stem)
            && self.is_in(&earlier.directory)
    }

    fn is_in(&self, directory: &str) -> bool {
        let key = |directory: &str| PathBuf::from(directory_key(&directory.into()).to_string());
        key(directory) == key(&self.directory.to_string_lossy())
    }

    fn entry(&self, group: &str, name: String, stem: String) -> Entry {
        Entry {
            name,
            group: group.into(),
            stem,
            host: self.host,
            directory: self.directory.to_string_lossy().into(),
            session_ids: Vec::new(),
            former_ids: Vec::new(),
            is_given_up: false,
        }
    }

    fn path(&self, group: &str, name: &str) -> PathBuf {
        let key = format!("{group}\n{}", name_key(&name.into()));
        let hash = XxHash3_64::oneshot(key.as_bytes());
        self.store.join(format!("{hash:016x}.json"))
    }

    /// `None` if a live session has the name.
    fn lock(&self, mut entry: Entry) -> Result<Option<Reservation>, Error> {
        files::create_dir(&self.store)?;
        let path = self.path(&entry.group, &entry.name);
        if entry.session_ids.is_empty()
            && let Some((earlier, _)) = read(&path)
        {
            entry.former_ids = [earlier.session_ids, earlier.former_ids].concat();
            entry.former_ids.truncate(MAX_SESSION_IDS);
        }
        let file = files::open_guard(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Reservation { file, path, entry })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(cause)) => Err(Error::at("lock", &path)(cause)),
        }
    }
}

impl Reservation {
    /// The mailbox of the name.
    pub fn mailbox(&self) -> NamedMailbox {
        NamedMailbox {
            name: self.entry.name.clone(),
            group: self.entry.group.clone(),
        }
    }

    /// Writes down that the name is this session's, now and when this conversation is resumed.
    pub fn record(&mut self, session_id: Option<&str>) -> Result<(), Error> {
        let ids = &mut self.entry.session_ids;
        if let Some(id) = session_id {
            ids.retain(|it| it != id);
            ids.insert(0, id.into());
            ids.truncate(MAX_SESSION_IDS);
        }
        self.write()
    }

    /// Writes down that the session has another name now. What is left under this one is no successor's mail.
    pub fn give_up(mut self) -> Result<(), Error> {
        self.entry.session_ids.clear();
        self.entry.is_given_up = true;
        self.write()
    }

    /// Notes that the name is in use.
    pub fn touch(&self) {
        _ = self.file.set_modified(SystemTime::now());
    }

    fn write(&mut self) -> Result<(), Error> {
        let mut write = || {
            let json = serde_json::to_vec(&self.entry)?;
            self.file.rewind()?;
            self.file.write_all(&json)?;
            self.file.set_len(json.len() as u64)
        };
        write().map_err(Error::at("write", &self.path))
    }
}

/// A name's entry, and how long ago it was used.
fn read(path: &Path) -> Option<(Entry, Duration)> {
    let entry = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let age = fs::metadata(path).ok()?.modified().ok()?.elapsed();
    Some((entry, age.unwrap_or_default()))
}

fn is_same_name(one: &str, other: &str) -> bool {
    name_key(&one.into()) == name_key(&other.into())
}

fn rows_of<'a>(rows: &'a [Row], name: &str) -> impl Iterator<Item = &'a Row> + use<'a> {
    let key = name_key(&name.into());
    rows.iter().filter(move |row| {
        row.name
            .as_deref()
            .is_some_and(|it| name_key(&it.into()) == key)
    })
}

fn is_in_use(rows: &[Row], name: &str) -> bool {
    rows_of(rows, name).any(|row| row.connected && row.is_listed)
}
