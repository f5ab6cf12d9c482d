//! `intercom top`, the human's console.

mod composer;
mod console;
mod conversation;
mod cursor;
mod history;
mod mailboxes;
mod view;

use std::io::stdout;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use ratatui::crossterm::execute;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::console::{Action, Console, Notice};
use self::mailboxes::Mailboxes;
use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::{message, signals, terminal};
use crate::driver::async_client::{AsyncClient, Row, Scope};
use crate::error::Error;
use crate::os::paths::Paths;
use crate::server::history::Reader;

const REFRESH: Duration = Duration::from_millis(500);
const JSON_REFRESH: Duration = Duration::from_secs(1);

pub async fn run(context: &Context) -> Outcome {
    if !context.is_json() && !terminal::is_terminal() {
        return Err(Failure::Usage(
            "top needs a terminal. Add --json, or use `intercom list`.".into(),
        ));
    }
    let stop = signals::stop()?;
    let client = context.visit(None).await?;
    let mut mailboxes = Mailboxes::new(&context.env);
    let work = async {
        if context.is_json() {
            stream(&client, context).await
        } else {
            show(&client, &mut mailboxes, context).await
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = stop => Ok(()),
    };
    mailboxes.close().await;
    message::leave(&client).await;
    outcome
}

async fn sessions(client: &AsyncClient, context: &Context) -> Result<Vec<Row>, Error> {
    let scope = if context.named_groups.is_empty() && client.has_named_mailboxes() {
        Scope::AllGroups
    } else {
        Scope::OwnGroup
    };
    client.list(scope).await
}

async fn stream(client: &AsyncClient, context: &Context) -> Outcome {
    loop {
        terminal::write_json(&json!({"sessions": sessions(client, context).await?}))?;
        tokio::time::sleep(JSON_REFRESH).await;
    }
}

/// Gives the terminal back when it is dropped.
struct Screen(DefaultTerminal);

impl Screen {
    fn open() -> Result<Self, Error> {
        let screen = Self(ratatui::try_init().map_err(Self::failure)?);
        // Without this, the end of a pasted line would send it, and the next line would be taken for keys.
        _ = execute!(stdout(), EnableBracketedPaste);
        Ok(screen)
    }

    fn draw(&mut self, console: &mut Console) -> Result<(), Error> {
        self.0
            .draw(|frame| view::draw(console, frame))
            .map_err(Self::failure)?;
        Ok(())
    }

    fn failure(cause: std::io::Error) -> Error {
        Error::at("draw on", "the terminal".as_ref())(cause)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(stdout(), DisableBracketedPaste);
        _ = ratatui::try_restore();
    }
}

async fn show(client: &AsyncClient, mailboxes: &mut Mailboxes, context: &Context) -> Outcome {
    let mut console = Console::new(&client.identity.group, context);
    let mut history = Reader::new(&Paths::of(&context.env));
    let mut screen = Screen::open()?;
    let mut events = events();
    let mut ticks = tokio::time::interval(REFRESH);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let mut is_stale = true;
        tokio::select! {
            // A key acts on what is on the screen.
            biased;
            event = events.recv() => match event.map_or(Some(Action::Quit), |it| console.handle(&it)) {
                Some(Action::Quit) => return Ok(()),
                Some(action) => {
                    screen.draw(&mut console)?;
                    act(action, &mut console, mailboxes).await;
                }
                None => is_stale = false,
            },
            _ = ticks.tick() => {}
        }
        if is_stale {
            let rows = sessions(client, context).await?;
            if client.knows_states()
                && let Err(why) = refresh_mail(&rows, &mut console, mailboxes).await
            {
                console.notice = Some(Notice::Failure(why.to_string()));
            }
            console.set_sessions(rows);
            while let Some(entry) = history.read()? {
                console.add(entry);
            }
            console.follow_changes();
        }
        screen.draw(&mut console)?;
    }
}

async fn refresh_mail(
    rows: &[Row],
    console: &mut Console,
    mailboxes: &mut Mailboxes,
) -> Result<(), Error> {
    let refreshed = mailboxes.refresh(rows).await;
    console.set_mail(mailboxes.mail());
    if console.shows_unread() {
        console.set_unread(mailboxes.unread(rows).await?);
    }
    refreshed
}

async fn act(action: Action, console: &mut Console, mailboxes: &mut Mailboxes) {
    let outcome = match action {
        Action::Quit | Action::Refresh => return,
        Action::Send(outgoing) => return console.finish_send(mailboxes.send(&outgoing).await),
        Action::Open(mail) => mailboxes.open(&mail).await.map(|()| None),
        Action::Dismiss(mail) => mailboxes.dismiss(&mail).await.map(|()| Some("Dismissed")),
        Action::Cancel(message) => mailboxes
            .cancel(&message)
            .await
            .map(|()| Some("Cancelled: it will not be read")),
    };
    console.notice = match outcome {
        Ok(done) => done.map(|it| Notice::Done(it.into())),
        Err(why) => Some(Notice::Failure(why.to_string())),
    };
}

fn events() -> UnboundedReceiver<Event> {
    let (sender, events) = unbounded_channel();
    std::thread::spawn(move || {
        while let Ok(event) = event::read() {
            if sender.send(event).is_err() {
                return;
            }
        }
    });
    events
}
