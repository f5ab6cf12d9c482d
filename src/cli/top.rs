//! `intercom top`.

mod view;

use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::view::View;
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
    let work = async {
        if context.is_json() {
            stream(&client, context).await
        } else {
            show(&client, context).await
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = stop => Ok(()),
    };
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

impl Drop for Screen {
    fn drop(&mut self) {
        _ = ratatui::try_restore();
    }
}

async fn show(client: &AsyncClient, context: &Context) -> Outcome {
    let failed = || Error::at("draw on", "the terminal".as_ref());
    let group = if context.named_groups.is_empty() {
        None
    } else {
        Some(client.identity.group.clone())
    };
    let mut view = View::new(group, context);
    let mut history = Reader::new(&Paths::of(&context.env));
    let mut screen = Screen(ratatui::try_init().map_err(failed())?);
    let mut events = events();
    let mut ticks = tokio::time::interval(REFRESH);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                view.set_sessions(sessions(client, context).await?);
                while let Some(entry) = history.read()? {
                    view.add(entry);
                }
            }
            event = events.recv() => match event {
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    code => view.scroll(code),
                },
                Some(_) => {}
                None => return Ok(()),
            },
        }
        screen.0.draw(|frame| view.draw(frame)).map_err(failed())?;
    }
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
