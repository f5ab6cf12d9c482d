//! The agent's session on the line: its name, its group and its status.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use crate::address::group;
use crate::address::presence::Presence;
use crate::driver::async_client::{AsyncClient, Identity, Listing, NamedMailbox, Row, Scope};
use crate::error::{Code, Error};
use crate::hosts::Host;
use crate::hosts::names::{Applicant, Reservation};
use crate::os::environment::Environment;

/// What a list shows as the program of a server with `--as`.
const PROGRAM: &str = "intercom mcp";

/// Whether a row is that of an MCP server.
pub fn is_server(row: &Row) -> bool {
    row.model == PROGRAM || Host::ALL.iter().any(|host| row.model == host.title())
}

/// The session is opened again whenever it is found missing.
pub struct Agent {
    env: Environment,
    /// Locked while the session is opened or changed.
    place: Mutex<Place>,
    client: watch::Sender<Option<Arc<AsyncClient>>>,
    listing: watch::Sender<Listing>,
    /// The pool that each of its sessions joins.
    pool: watch::Sender<Option<String>>,
}

/// Where the agent is on the line.
struct Place {
    group: String,
    /// `None` until a name has been chosen.
    mailbox: Option<NamedMailbox>,
    /// `None` if the name was given with `--as`.
    applicant: Option<Applicant>,
    reservation: Option<Reservation>,
}

impl Agent {
    /// An agent whose name is given.
    pub fn named(env: Environment, mailbox: NamedMailbox) -> Self {
        let place = Place {
            group: mailbox.group.clone(),
            mailbox: Some(mailbox),
            applicant: None,
            reservation: None,
        };
        Self::new(env, place, Listing::listening(PROGRAM))
    }

    /// An agent that chooses its name when its session is first opened.
    pub fn unnamed(env: Environment, applicant: Applicant) -> Self {
        let listing = Listing {
            program: applicant.host.title(),
            status: "idle".into(),
        };
        let place = Place {
            group: applicant.group.clone(),
            mailbox: None,
            applicant: Some(applicant),
            reservation: None,
        };
        Self::new(env, place, listing)
    }

    fn new(env: Environment, place: Place, listing: Listing) -> Self {
        Self {
            env,
            place: Mutex::new(place),
            client: watch::Sender::new(None),
            listing: watch::Sender::new(listing),
            pool: watch::Sender::new(None),
        }
    }

    pub fn env(&self) -> &Environment {
        &self.env
    }

    /// The session, which is opened if need be.
    pub async fn client(&self) -> Result<Arc<AsyncClient>, Error> {
        let mut place = self.place.lock().await;
        if let Some(client) = self.current() {
            return Ok(client);
        }
        let group = place.group.clone();
        match (place.mailbox.clone(), &place.applicant) {
            (None, Some(applicant)) => {
                let reservation = applicant.choose(&self.look_around(&group).await?)?;
                self.take_name(&mut place, &group, reservation).await
            }
            (mailbox, _) => self.open(&group, mailbox).await,
        }
    }

    /// The session, if it is open.
    pub fn current(&self) -> Option<Arc<AsyncClient>> {
        self.client
            .borrow()
            .clone()
            .filter(|client| !client.is_closed())
    }

    /// Changes whenever a session is opened.
    pub fn sessions(&self) -> watch::Receiver<Option<Arc<AsyncClient>>> {
        self.client.subscribe()
    }

    pub fn unread(&self) -> u64 {
        self.current().map_or(0, |client| client.unread().waiting)
    }

    /// Waits until more is unread than before, and returns how much.
    pub async fn more_mail(&self, mut known: u64) -> u64 {
        let mut sessions = self.sessions();
        loop {
            if let Some(client) = self.current()
                && let Ok(unread) = client.more_mail(known).await
            {
                return unread;
            }
            _ = sessions.changed().await;
            known = 0;
        }
    }

    pub fn set_status(&self, status: String) {
        if self.listing.borrow().status == status {
            return;
        }
        self.listing.send_modify(|listing| listing.status = status);
        if let Some(client) = self.current() {
            self.publish_status(&client);
        }
    }

    /// Changes what is known of the agent's host, before a name is chosen.
    pub async fn describe_host(&self, change: impl FnOnce(&mut Applicant)) {
        let place = &mut *self.place.lock().await;
        if let Some(applicant) = &mut place.applicant {
            change(applicant);
            if place.mailbox.is_none() {
                place.group = applicant.group.clone();
            }
        }
    }

    /// The host is in this conversation now. If that had another name, which is free, the agent takes it.
    pub async fn enter(&self, session_id: &str) -> Result<(), Error> {
        let place = &mut *self.place.lock().await;
        let Some(applicant) = &mut place.applicant else {
            return Ok(());
        };
        if applicant.session_id.as_deref() == Some(session_id) {
            place.reservation.iter().for_each(Reservation::touch);
            return Ok(());
        }
        applicant.session_id = Some(session_id.into());
        if let Some(client) = self.current()
            && let Some(resumed) = applicant.resume(&client.list(Scope::OwnGroup).await?)
        {
            let group = place.group.clone();
            self.take_name(place, &group, resumed).await?;
        } else if let Some(reservation) = &mut place.reservation {
            reservation.record(Some(session_id))?;
        }
        Ok(())
    }

    pub async fn join(&self, group: Option<&str>, name: Option<&str>) -> Result<(), Error> {
        if name.is_none() {
            self.client().await?;
        }
        let place = &mut *self.place.lock().await;
        let group = match group {
            Some(group) => group::joinable(Some(&group.into()))?.to_string(),
            None => place.group.clone(),
        };
        let is_own = |name: &&str| place.mailbox.as_ref().is_some_and(|it| it.is_called(name));
        if let Some(name) = name.filter(|name| !is_own(name)) {
            let mailbox = NamedMailbox {
                name: NamedMailbox::check_name(name)?,
                group: group.clone(),
            };
            self.rename(place, mailbox).await?;
        } else if let Some(client) = self.current() {
            client.join(&group).await?;
            self.rejoin_pool(&client).await;
        } else {
            self.open(&group, place.mailbox.clone()).await?;
        }
        place.group = group;
        Ok(())
    }

    /// A blank name leaves the pool.
    pub async fn join_pool(&self, name: &str) -> Result<(), Error> {
        let name = Some(name).filter(|name| !name.trim().is_empty());
        let pool = self.client().await?.join_pool(name).await?;
        self.pool.send_replace(pool.map(|pool| pool.name));
        Ok(())
    }

    pub async fn describe(&self) -> Result<Value, Error> {
        let client = self.client().await?;
        let place = self.place.lock().await;
        let name = place.mailbox.as_ref().map(|mailbox| &mailbox.name);
        let mut own = json!({"id": client.id, "name": name, "group": place.group});
        if let Some(pool) = &*self.pool.borrow() {
            own["pool"] = json!(pool);
        }
        Ok(own)
    }

    /// Leaves the line. A name that was chosen is free for the session's successor.
    pub async fn leave(&self) {
        if let Some(client) = self.current() {
            client.close().await;
        }
        if let Ok(mut place) = self.place.try_lock()
            && let Some(reservation) = place.reservation.take()
        {
            reservation.touch();
            place.mailbox = None;
        }
    }

    async fn rename(&self, place: &mut Place, mailbox: NamedMailbox) -> Result<(), Error> {
        let group = mailbox.group.clone();
        let Some(applicant) = &place.applicant else {
            self.open(&group, Some(mailbox.clone())).await?;
            place.mailbox = Some(mailbox);
            return Ok(());
        };
        let reservation = applicant.pick(&mailbox)?;
        let old = place.reservation.take();
        match self.take_name(place, &group, reservation).await {
            Ok(_) => old.map_or(Ok(()), Reservation::give_up),
            Err(error) => {
                place.reservation = old;
                Err(error)
            }
        }
    }

    async fn take_name(
        &self,
        place: &mut Place,
        group: &str,
        mut reservation: Reservation,
    ) -> Result<Arc<AsyncClient>, Error> {
        let client = self.open(group, Some(reservation.mailbox())).await?;
        let session_id = place
            .applicant
            .as_ref()
            .and_then(|it| it.session_id.as_deref());
        if let Err(problem) = reservation.record(session_id) {
            tracing::warn!("{problem}");
        }
        place.mailbox = Some(reservation.mailbox());
        place.reservation = Some(reservation);
        Ok(client)
    }

    /// The group's list, for an agent that has no session yet.
    async fn look_around(&self, group: &str) -> Result<Vec<Row>, Error> {
        let identity = Identity {
            group: group.into(),
            mailbox: None,
            listed_as: None,
        };
        let client = AsyncClient::open(&self.env, identity).await?;
        let rows = client.list(Scope::OwnGroup).await;
        client.close().await;
        rows
    }

    /// Opens a session, and then closes the one that the agent had.
    async fn open(
        &self,
        group: &str,
        mailbox: Option<NamedMailbox>,
    ) -> Result<Arc<AsyncClient>, Error> {
        let listing = self.listing.borrow().clone();
        let identity = Identity {
            group: group.into(),
            mailbox,
            listed_as: Some(listing.clone()),
        };
        let client = match AsyncClient::open(&self.env, identity).await {
            Ok(client) => Arc::new(client),
            Err(error) if error.code == Code::IdInUse => {
                return Err(error.code.error(format!("{error}, with the join tool")));
            }
            Err(error) => return Err(error),
        };
        if self.listing.borrow().status != listing.status {
            self.publish_status(&client);
        }
        self.rejoin_pool(&client).await;
        if let Some(old) = self.client.send_replace(Some(Arc::clone(&client))) {
            old.close().await;
        }
        Ok(client)
    }

    /// A pool belongs to a group, and its member is a session. So a change of either means joining again.
    async fn rejoin_pool(&self, client: &AsyncClient) {
        let pool = self.pool.borrow().clone();
        if pool.is_some() && client.join_pool(pool.as_deref()).await.is_err() {
            _ = client.join_pool(None).await;
            self.pool.send_replace(None);
        }
    }

    fn publish_status(&self, client: &AsyncClient) {
        client.update_presence(Presence {
            status: Some(self.listing.borrow().status.clone().into()),
            ..Presence::default()
        });
    }
}
