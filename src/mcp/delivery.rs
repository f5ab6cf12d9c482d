//! Bringing mail to the model without its asking: through a session's hooks, and by waking it.
//!
//! A peer's words go only where the host shows them as a peer's or as a tool's result. Elsewhere the model gets a
//! hint, and fetches the words with the `inbox` tool.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::agent::Agent;
use super::waker::Waker;
use super::{MODEL_BYTES, schema};
use crate::address::glob::MAX_PATHS;
use crate::driver::async_client::{AsyncClient, Batch};
use crate::error::Code;
use crate::hosts::Host;
use crate::hosts::activity::{Activity, Turn};
use crate::hosts::claude::Prompt;
use crate::hosts::event::{self, Event, Step};
use crate::hosts::hook_socket::Call;
use crate::os::claim_paths;
use crate::text::message::{for_model, hint};
use crate::wire::frames::Selection;

/// How long a hook is held up by a broker that does not answer.
const BROKER_WAIT: Duration = Duration::from_secs(2);

const GEMINI_SUBAGENT_TOOL: &str = "invoke_agent";

const OUTDATED: &str = "Intercom: that mail has been withdrawn, or has come another way.";
const NOT_FOR_SUBAGENTS: &str =
    "The intercom name and its mail are the main agent's. A subagent can list, send and ask.";

/// The deliveries to one session of a host.
pub struct Delivery {
    agent: Arc<Agent>,
    host: Host,
    waker: Waker,
    activity: Activity,
    /// The mail that the model has had a hint of: a session's id, and its count of changes.
    announced: Option<(String, u64)>,
    /// Mail in tools' results that the host has yet to take in. It drops them if its user interrupts.
    in_results: Vec<Batch>,
}

impl Delivery {
    pub fn new(agent: Arc<Agent>, host: Host, waker: Waker) -> Self {
        let mut activity = Activity::default();
        if let Waker::Codex(thread) = &waker {
            activity.set(thread.turn());
        }
        let delivery = Self {
            agent,
            host,
            waker,
            activity,
            announced: None,
            in_results: Vec::new(),
        };
        delivery.publish_status();
        delivery
    }

    /// Runs until the session's user has left it. Returns the call that said so, if one did.
    pub async fn run(
        mut self,
        calls: &mut UnboundedReceiver<Call>,
        has_started: &Notify,
    ) -> Option<Call> {
        let mut sessions = self.agent.sessions();
        loop {
            let client = self.agent.current();
            let seen = client.as_ref().map(|client| client.mail_changes());
            if self.activity.turn() == Turn::Idle {
                self.wake().await;
            }
            self.publish_status();
            tokio::select! {
                Some(call) = calls.recv() => {
                    if call.event.step() == Step::Replaced {
                        return Some(call);
                    }
                    self.answer(call).await;
                    has_started.notify_one();
                }
                turn = self.waker.watch(self.activity.turn()) => self.activity.set(turn?),
                () = mail_changed(client, seen) => {}
                _ = sessions.changed() => self.waker.give_up_queued(),
            }
        }
    }

    fn publish_status(&self) {
        let status = self.activity.status(self.waker.can_wake());
        self.agent.set_status(status);
    }

    async fn wake(&mut self) {
        if !self.waker.can_wake() || self.unread_that_wakes() == 0 {
            return;
        }
        let Waker::Opencode(waiting) = &mut self.waker else {
            return self.hand_to_host().await;
        };
        let Some(mut call) = waiting.take() else {
            return;
        };
        if self.is_announced() {
            self.waker = Waker::Opencode(Some(call));
        } else {
            self.announce(&mut call).await;
            if self.is_announced() {
                self.activity.set(Turn::Working);
            }
        }
    }

    async fn answer(&mut self, mut call: Call) {
        let event = &call.event;
        let step = event.step();
        if step == Step::ToolStart {
            if let Some(refusal) = self.claim_on(&call.event).await {
                call.answer(event::block(&refusal)).await;
                // The tool does not run, so no hook tells of its end.
                return;
            }
            self.permit_tool(&mut call).await;
        }
        let event = &call.event;
        let tool = event.tool.as_deref().map(|name| match self.our_tool(name) {
            Some(_) => "intercom",
            None => name,
        });
        if self.is_from_subagent(event) {
            return self.activity.follow_subagent(step);
        }
        if step != Step::Idle || !self.waker.tells_when_idle() {
            self.activity.follow(step, tool);
        }
        self.publish_status();
        match step {
            Step::ResultsKept | Step::ModelCall | Step::TurnEnd => {
                self.in_results.drain(..).for_each(Batch::ack);
            }
            Step::SessionStart | Step::TurnStart | Step::Idle => self.in_results.clear(),
            _ => {}
        }
        if let Some(id) = &event.session_id
            && matches!(step, Step::SessionStart | Step::TurnStart)
            && let Ok(Err(problem)) = timeout(BROKER_WAIT, self.agent.enter(id)).await
        {
            tracing::warn!("{problem}");
        }
        match step {
            Step::SessionStart => self.waker.give_up_queued(),
            Step::TurnStart => self.start_turn(&mut call).await,
            Step::ToolEnd => self.end_tool(&mut call).await,
            Step::TurnEnd => self.end_turn(&mut call).await,
            Step::Wait if self.host == Host::Opencode => self.waker = Waker::Opencode(Some(call)),
            _ => {}
        }
    }

    /// Which of our tools the host calls by this name, if any.
    fn our_tool<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(self.host.tool_prefix())
            .filter(|tool| schema::has_tool(tool))
    }

    fn is_from_subagent(&self, event: &Event) -> bool {
        // Gemini CLI marks none of a subagent's events. They all come while the tool that runs it does.
        let is_inside_tool = self.host == Host::Gemini
            && self.activity.is_running(GEMINI_SUBAGENT_TOOL)
            && matches!(
                event.step(),
                Step::ToolStart | Step::ToolEnd | Step::ModelCall
            )
            && event.tool.as_deref() != Some(GEMINI_SUBAGENT_TOOL);
        event.is_subagent || is_inside_tool
    }

    /// Why an edit must be stopped, if another session has claimed its file. Without the broker's answer it goes ahead.
    async fn claim_on(&self, event: &Event) -> Option<String> {
        let cwd = Path::new(event.cwd.as_deref().unwrap_or("."));
        let files = claim_paths::of_files(&event.edited, cwd, self.agent.env()).ok()?;
        let client = self.agent.current()?;
        for files in files.chunks(MAX_PATHS) {
            let checked = timeout(BROKER_WAIT, client.check_claims(files.to_vec()))
                .await
                .ok()?;
            if let Err(why) = checked
                && why.code == Code::Claimed
            {
                return Some(format!(
                    "Intercom: {why}. Ask them, or claim it with waitSeconds."
                ));
            }
        }
        None
    }

    /// Subagents call their parent's server, except on Codex. Claude Code lets a plugin allow its own tools only so.
    async fn permit_tool(&self, call: &mut Call) {
        let Some(tool) = call
            .event
            .tool
            .as_deref()
            .and_then(|name| self.our_tool(name))
        else {
            return;
        };
        let shares_server = self.is_from_subagent(&call.event) && self.host != Host::Codex;
        if shares_server && matches!(tool, "inbox" | "join") {
            call.answer(event::block(NOT_FOR_SUBAGENTS)).await;
        } else if self.host == Host::Claude {
            call.answer(call.event.allow_tool()).await;
        }
    }

    async fn start_turn(&mut self, call: &mut Call) {
        let prompt = match (&mut self.waker, &call.event.prompt) {
            (Waker::Claude(session), Some(prompt)) => session.take_in(prompt),
            _ => Prompt::Other,
        };
        match prompt {
            Prompt::Mail => {}
            Prompt::Outdated => _ = call.answer(event::block(OUTDATED)).await,
            Prompt::Other => self.announce(call).await,
        }
    }

    async fn end_tool(&mut self, call: &mut Call) {
        if self.host.adds_to_tool_result() {
            if let Some((text, batch)) = fetch(&self.agent, Some(self.host), false).await
                && call.answer(call.event.tell_model(&text)).await
            {
                self.in_results.push(batch);
            }
        } else if self.waker.can_wake() {
            self.hand_to_host().await;
        } else if !self.is_announced() {
            self.announce(call).await;
        }
    }

    /// A session that can be woken is let go, and then woken.
    async fn end_turn(&mut self, call: &mut Call) {
        if !self.waker.can_wake() && self.unread_that_wakes() > 0 && !self.is_announced() {
            self.announce(call).await;
        } else if !self.waker.tells_when_idle() {
            self.activity.set(Turn::Idle);
        }
    }

    async fn hand_to_host(&mut self) {
        let turn = self.activity.turn();
        if self.waker.has_room(turn)
            && let Some((text, batch)) =
                fetch(&self.agent, Some(self.host), turn == Turn::Idle).await
            && let Some(turn) = self.waker.write(&text, batch, turn).await
        {
            self.activity.set(turn);
        }
    }

    /// Tells the model that there is mail, if there is any.
    async fn announce(&mut self, call: &mut Call) {
        let unread = self.agent.unread();
        let mail = self.mail();
        if unread > 0
            && call
                .answer(call.event.tell_model(&hint(unread, self.host)))
                .await
        {
            self.announced = mail;
        }
    }

    fn is_announced(&self) -> bool {
        self.announced == self.mail()
    }

    fn mail(&self) -> Option<(String, u64)> {
        let client = self.agent.current()?;
        Some((client.id.clone(), client.mail_changes()))
    }

    fn unread_that_wakes(&self) -> u64 {
        let unread = self
            .agent
            .current()
            .map(|it| it.unread())
            .unwrap_or_default();
        unread.waiting - unread.fyi
    }
}

/// The next mail, and its text for the model. If that would start or prolong a turn, mail that is all `fyi` waits.
pub async fn fetch(agent: &Agent, host: Option<Host>, would_wake: bool) -> Option<(String, Batch)> {
    let client = agent.current()?;
    let unread = client.unread();
    if unread.waiting == 0 || (would_wake && unread.waiting == unread.fyi) {
        return None;
    }
    let selection = Selection {
        bytes: MODEL_BYTES,
        ..Selection::default()
    };
    let batch = timeout(BROKER_WAIT, client.fetch(&selection))
        .await
        .ok()?
        .ok()?;
    if batch.messages.is_empty() {
        return None;
    }
    Some((
        for_model(&batch.messages, client.unread().waiting, host),
        batch,
    ))
}

async fn mail_changed(client: Option<Arc<AsyncClient>>, seen: Option<u64>) {
    if let Some((client, seen)) = client.zip(seen)
        && client.mail_changed(seen).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}
