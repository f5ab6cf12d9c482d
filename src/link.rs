//! `intercom link`: joins groups of this machine with the same groups elsewhere, through a NATS server.
//!
//! Each group has a [`Bridge`], which publishes its sessions, registers a stand-in for each remote one, and carries
//! messages both ways.

mod format;
mod held;
mod inbound;
mod names;
mod outbound;
mod presence;
mod rings;
mod server;
mod stand_ins;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_nats::Request;
use futures_util::StreamExt as _;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::{Mutex, mpsc};

use self::format::Instance;
use self::names::Subjects;
pub use self::names::machine_name;
use self::presence::Machine;
pub use self::server::Access;
use self::server::Server;
use self::stand_ins::StandIns;
use crate::error::{Code, Error};
use crate::system::clock;
use crate::system::environment::Environment;
use crate::system::line::{LINK_MODEL, Line};

/// How long another link has to say that it has the same name.
const NAME_WAIT: Duration = Duration::from_secs(1);

/// What joins one group.
struct Bridge<'a> {
    server: &'a Server,
    env: &'a Environment,
    instance: &'a Instance,
    machine: &'a str,
    group: &'a str,
    subjects: Subjects,
    gateway: Line,
    /// The other machines that are up.
    machines: RefCell<BTreeMap<String, Machine>>,
    stand_ins: Mutex<StandIns>,
    /// The machines for which nothing of ours waits in JetStream.
    in_step: RefCell<BTreeSet<String>>,
}

/// Runs until `stop` is ready. `on_linked` gets the server's address once all groups are joined.
pub async fn run(
    env: &Environment,
    access: &Access,
    machine: &str,
    groups: &[String],
    on_linked: impl FnOnce(&str),
    stop: impl Future,
) -> Result<(), Error> {
    // Each remote session takes a descriptor.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let env = &env.iter().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"NATS_")).collect();
    let (server, instance) =
        (&Server::connect(access, machine).await?, &(clock::now().unix, uuid::Uuid::new_v4().to_string()));
    let name_subject = Subjects::name(machine);
    if server.client.send_request(name_subject.clone(), Request::new().timeout(Some(NAME_WAIT))).await.is_ok() {
        return Err(name_in_use(machine));
    }
    let mut inquiries = server.subscribe(name_subject).await?;
    let keep_name = async {
        while let Some(inquiry) = inquiries.next().await {
            server.answer(&inquiry, Vec::new()).await;
        }
    };

    let open = |group| Bridge::open(server, env, instance, machine, group);
    let bridges = try_join_all(groups.iter().map(String::as_str).map(open)).await?;
    let inputs = try_join_all(bridges.iter().map(Bridge::subscribe)).await?;
    // The server answers in order, so the subscriptions are in force after this.
    _ = server.client.send_request(Subjects::name(""), Request::new().timeout(Some(NAME_WAIT))).await;
    on_linked(&server.address());
    let outcome = tokio::select! {
        failure = try_join_all(bridges.iter().zip(inputs).map(|(bridge, inputs)| bridge.serve(inputs))) => failure.map(drop),
        () = keep_name => Ok(()),
        _ = stop => Ok(()),
    };
    for bridge in &bridges {
        bridge.say_goodbye().await;
    }
    _ = tokio::time::timeout(NAME_WAIT, server.client.flush()).await;
    outcome
}

fn name_in_use(machine: &str) -> Error {
    Code::IdInUse.error(format!("Another link already has the machine name \"{machine}\". Choose another --machine."))
}

impl<'a> Bridge<'a> {
    async fn open(
        server: &'a Server,
        env: &'a Environment,
        instance: &'a Instance,
        machine: &'a str,
        group: &'a str,
    ) -> Result<Self, Error> {
        let session = json!({
            "name": format!("@{machine}"), "group": group, "cwd": "", "model": LINK_MODEL, "status": "connected",
            "pid": std::process::id(), "startedAt": instance.0, "lastActivity": instance.0,
        });
        let gateway =
            Line::open_as(env, group, &json!({"session": session, "hidden": true, "gateway": true}), true).await?;
        gateway.require_desks("A link")?;
        let (subjects, machines, stand_ins) = (Subjects::new(group, machine), RefCell::default(), Mutex::default());
        Ok(Self {
            server,
            env,
            instance,
            machine,
            group,
            subjects,
            gateway,
            machines,
            stand_ins,
            in_step: RefCell::default(),
        })
    }

    async fn subscribe(&self) -> Result<[async_nats::Subscriber; 2], Error> {
        Ok([
            self.server.subscribe(self.subjects.rosters()).await?,
            self.server.subscribe(self.subjects.incoming("live")).await?,
        ])
    }

    /// Ends only with a fault.
    async fn serve(&self, [rosters, batches]: [async_nats::Subscriber; 2]) -> Result<(), Error> {
        let (bounce, bounces) = mpsc::unbounded_channel();
        tokio::try_join!(self.keep_presence(rosters), self.carry_out(bounces), self.carry_in(batches, &bounce))
            .map(drop)
    }
}
