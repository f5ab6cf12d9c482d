//! Following the host's session that has started this server, from its opening to its end.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::agent::Agent;
use super::delivery::{self, Delivery};
use super::waker::Waker;
use crate::error::{Code, Error};
use crate::hosts::activity::Turn;
use crate::hosts::event::Step;
use crate::hosts::hook_socket::{Address, Call, Mode};
use crate::hosts::names::Applicant;
use crate::hosts::{Host, claude, codex, process};
use crate::os::environment::Environment;

/// How long a name is put off for the first hook, which says whether the conversation is a resumed one.
const FIRST_HOOK_WAIT: Duration = Duration::from_secs(3);
/// How long a tool call waits for its thread to be looked up.
const ATTACH_WAIT: Duration = Duration::from_secs(15);
/// How often to look for the terminal of a thread that has lost its own.
const RETURN_POLL: Duration = Duration::from_secs(2);
const REOPEN_PAUSE: Duration = Duration::from_secs(5);

/// Gives the group of a session whose shell has these variables.
pub type GroupOf = Box<dyn Fn(&Environment) -> String + Send + Sync>;

/// Whether a Codex thread has a user.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attendance {
    Unknown,
    Present,
    Gone,
}

pub struct HostSession {
    env: Environment,
    mode: Mode,
    agent: Arc<Agent>,
    group_of: GroupOf,
    /// Whether the MCP client is Codex, once it has said who it is.
    is_codex: watch::Sender<Option<bool>>,
    /// The Codex thread that has called this server.
    thread_id: watch::Sender<Option<String>>,
    attendance: watch::Sender<Attendance>,
}

impl HostSession {
    pub fn new(env: Environment, mode: Mode, agent: Arc<Agent>, group_of: GroupOf) -> Self {
        let is_codex = match mode {
            Mode::Plugin(host) => Some(host == Host::Codex),
            Mode::Named(_) => None,
        };
        Self {
            env,
            mode,
            agent,
            group_of,
            is_codex: watch::Sender::new(is_codex),
            thread_id: watch::Sender::new(None),
            attendance: watch::Sender::new(Attendance::Unknown),
        }
    }

    /// The MCP client has given its name.
    pub fn meet(&self, client_name: &str) {
        if self.is_codex.borrow().is_none() {
            self.is_codex
                .send_replace(Some(client_name == codex::CLIENT_NAME));
        }
    }

    pub fn is_codex(&self) -> bool {
        *self.is_codex.borrow() == Some(true)
    }

    /// A call has come from this thread. False if the server is another's.
    pub fn hear_from(&self, thread_id: &str) -> bool {
        if self.thread_id.borrow().is_none() {
            self.thread_id.send_replace(Some(thread_id.into()));
        }
        !self.is_codex() || self.thread_id.borrow().as_deref() == Some(thread_id)
    }

    /// Waits until a name can be chosen with all that there is to know. Fails if the session has left the line.
    pub async fn ready(&self) -> Result<(), Error> {
        if self.is_codex() && self.thread_id.borrow().is_some() {
            let mut attendance = self.attendance.subscribe();
            _ = timeout(
                ATTACH_WAIT,
                attendance.wait_for(|&it| it != Attendance::Unknown),
            )
            .await;
        }
        if *self.attendance.borrow() == Attendance::Gone {
            let problem = "This session is off the line, as its terminal has left it. Its user's next prompt brings it back";
            return Err(Code::Disconnected.error(problem));
        }
        Ok(())
    }

    /// Never returns.
    pub async fn follow(&self) {
        let is_codex = self
            .is_codex
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .is_ok_and(|it| *it == Some(true));
        if !is_codex {
            let address = Address::of_host(&self.env, &self.mode);
            self.serve(address, self.waker(), FIRST_HOOK_WAIT).await;
            return std::future::pending().await;
        }
        let id = self.find_thread().await;
        let mut thread = codex::Thread::attach(&self.env, &id).await;
        loop {
            self.follow_thread(&id, thread).await;
            thread = self.await_return(&id).await;
        }
    }

    /// The daemon keeps a thread that its user has left, and the user may come back to it.
    async fn await_return(&self, thread_id: &str) -> Option<codex::Thread> {
        let (sender, mut calls) = unbounded_channel();
        let is_prompt =
            |call: Call| call.event.step() == Step::TurnStart && !call.event.is_subagent;
        let look = async {
            loop {
                let prompt = async { while !calls.recv().await.is_some_and(is_prompt) {} };
                let has_prompt = timeout(RETURN_POLL, prompt).await.is_ok();
                let Some(mut thread) = codex::Thread::attach(&self.env, thread_id).await else {
                    if has_prompt {
                        return None;
                    }
                    continue;
                };
                if thread.find_terminal(has_prompt).await {
                    return Some(thread);
                }
            }
        };
        tokio::select! {
            thread = look => thread,
            () = listen(Address::of_session(&self.env, &self.mode, thread_id), sender.clone()) => None,
        }
    }

    fn waker(&self) -> Waker {
        match self.mode {
            Mode::Plugin(Host::Claude) => {
                let host = process::host_of(std::process::id()).unwrap_or_default();
                let project = std::env::current_dir().unwrap_or_default();
                Waker::Claude(claude::Session::of(&self.env, host, &project))
            }
            Mode::Plugin(Host::Opencode) => Waker::Opencode(None),
            Mode::Plugin(Host::Codex | Host::Gemini) | Mode::Named(_) => Waker::None,
        }
    }

    async fn follow_thread(&self, id: &str, mut thread: Option<codex::Thread>) {
        let mut conversation = id.to_owned();
        if let Some(thread) = &mut thread {
            for old in thread.predecessors().await {
                if Address::of_session(&self.env, &self.mode, &old)
                    .replace()
                    .await
                {
                    conversation = old;
                }
            }
        }
        let shell = thread.as_ref().map(codex::Thread::environment);
        let is_interactive = thread.as_ref().is_some_and(codex::Thread::can_be_woken);
        let describe = |applicant: &mut Applicant| {
            if let Some(shell) = &shell {
                applicant.want_name_from(shell);
                applicant.group = (self.group_of)(shell);
            }
            applicant.is_interactive = is_interactive;
            applicant.session_id = Some(conversation);
        };
        self.agent.describe_host(describe).await;
        _ = self.agent.client().await;
        _ = self.agent.enter(id).await;
        self.attendance.send_replace(Attendance::Present);
        let waker = thread.map_or(Waker::None, |it| Waker::Codex(Box::new(it)));
        let address = Address::of_session(&self.env, &self.mode, id);
        self.serve(address, waker, Duration::ZERO).await;
    }

    async fn find_thread(&self) -> String {
        let mut ids = self.thread_id.subscribe();
        tokio::select! {
            biased;
            _ = ids.wait_for(Option::is_some) => {}
            () = codex::call_servers(&self.env) => {}
        }
        _ = ids.wait_for(Option::is_some).await;
        ids.borrow().clone().unwrap_or_default()
    }

    /// Answers hooks and delivers mail until the user leaves the session, and then leaves the line.
    async fn serve(&self, address: Address, waker: Waker, first_hook_wait: Duration) {
        let (sender, mut calls) = unbounded_channel();
        let deliver = async {
            let Mode::Plugin(host) = self.mode else {
                return self.answer_named_hooks(&mut calls, waker).await;
            };
            let has_started = Notify::new();
            let delivery = Delivery::new(Arc::clone(&self.agent), host, waker);
            tokio::select! {
                last_call = delivery.run(&mut calls, &has_started) => last_call,
                () = self.stay_on_line(&has_started, first_hook_wait) => None,
            }
        };
        let last_call = tokio::select! {
            last_call = deliver => last_call,
            () = listen(address, sender) => None,
        };
        self.attendance.send_replace(Attendance::Gone);
        self.agent.leave().await;
        if let Some(mut successor) = last_call {
            successor.answer(json!({})).await;
        }
    }

    /// Never returns.
    async fn stay_on_line(&self, has_started: &Notify, first_hook_wait: Duration) {
        _ = timeout(first_hook_wait, has_started.notified()).await;
        let mut last_problem = String::new();
        loop {
            match self.agent.client().await {
                Ok(client) => {
                    client.closed().await;
                    sleep(REOPEN_PAUSE / 10).await;
                }
                Err(problem) => {
                    if last_problem != problem.to_string() {
                        tracing::warn!("{problem}");
                        last_problem = problem.to_string();
                    }
                    sleep(REOPEN_PAUSE).await;
                }
            }
        }
    }

    /// The hooks that go with `--as` take a message's words on any event. Nothing else is known of the agent.
    async fn answer_named_hooks(
        &self,
        calls: &mut UnboundedReceiver<Call>,
        mut waker: Waker,
    ) -> Option<Call> {
        loop {
            let mut call = tokio::select! {
                Some(call) = calls.recv() => call,
                turn = waker.watch(Turn::Idle) => {
                    turn?;
                    continue;
                }
            };
            let step = call.event.step();
            if step == Step::Replaced {
                return Some(call);
            }
            if let Some((text, batch)) =
                delivery::fetch(&self.agent, None, step == Step::TurnEnd).await
                && call.answer(call.event.tell_model(&text)).await
            {
                batch.ack();
            }
        }
    }
}

/// Never returns.
async fn listen(address: Address, calls: UnboundedSender<Call>) {
    if let Err(problem) = address.serve(calls).await {
        tracing::warn!("Hooks cannot reach this server: {problem}");
    }
    std::future::pending().await
}
