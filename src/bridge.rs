//! `intercom link`: joins groups of this machine with the same groups elsewhere, through a NATS server.
//!
//! Each group has a [`Bridge`], which publishes its sessions, registers a stand-in for each remote one, and carries
//! messages both ways.

mod cycles;
mod format;
mod inbound;
mod names;
mod nats;
mod outbound;
mod presence;
mod proxies;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use async_nats::{Request, Subscriber};
use futures_util::StreamExt as _;
use futures_util::future::try_join_all;
use tokio::sync::{Mutex, mpsc};

use self::format::{Instance, Stamp};
use self::names::Subjects;
pub use self::names::machine_name;
pub use self::nats::Access;
use self::nats::Nats;
use self::presence::Machine;
use self::proxies::Proxies;
use crate::driver::async_client::{AsyncClient, BRIDGE_MODEL, SessionInfo};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::os::environment::Environment;

/// How long another link has to say that it has the same name.
const NAME_WAIT: Duration = Duration::from_secs(1);

/// What joins one group.
struct Bridge<'a> {
    server: &'a Nats,
    instance: &'a Instance,
    machine: &'a str,
    group: &'a str,
    subjects: Subjects,
    gateway: AsyncClient,
    /// The other machines that are up.
    machines: RefCell<BTreeMap<String, Machine>>,
    stand_ins: Mutex<Proxies>,
    /// The machines for which nothing of ours waits in JetStream.
    in_step: RefCell<BTreeSet<String>>,
    /// That of the latest batch.
    stamp: RefCell<Stamp>,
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
    let env = &env
        .iter()
        .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"NATS_"))
        .collect();
    let (instance, mut stop) = (
        &(clock::now().unix, uuid::Uuid::new_v4().to_string()),
        pin!(stop),
    );
    let (server, inquiries) = tokio::select! {
        claimed = claim_name(access, machine) => claimed?,
        _ = &mut stop => return Ok(()),
    };
    let mut until_stopped = pin!(async {
        let mut inquiries = inquiries.take_until(stop);
        while let Some(inquiry) = inquiries.next().await {
            server.answer(&inquiry, Vec::new()).await;
        }
    });

    let open = |group| Bridge::open(&server, env, instance, machine, group);
    let bridges = tokio::select! {
        bridges = try_join_all(groups.iter().map(String::as_str).map(open)) => bridges?,
        () = &mut until_stopped => return Ok(()),
    };
    let serve = async {
        let inputs = try_join_all(bridges.iter().map(Bridge::subscribe)).await?;
        // The server answers in order, so the subscriptions are in force after this.
        is_taken(&server, "").await;
        on_linked(&server.address());
        try_join_all(
            bridges
                .iter()
                .zip(inputs)
                .map(|(bridge, inputs)| bridge.serve(inputs)),
        )
        .await
    };
    let outcome = tokio::select! {
        failure = serve => failure.map(drop),
        () = until_stopped => Ok(()),
    };
    for bridge in &bridges {
        bridge.say_goodbye().await;
    }
    _ = tokio::time::timeout(NAME_WAIT, server.client.flush()).await;
    outcome
}

/// Connects. The subscription brings the inquiries of later links that want the same name.
async fn claim_name(access: &Access, machine: &str) -> Result<(Nats, Subscriber), Error> {
    let server = Nats::connect(access, machine).await?;
    if is_taken(&server, machine).await {
        return Err(name_in_use(machine));
    }
    let inquiries = server.subscribe(Subjects::name(machine)).await?;
    Ok((server, inquiries))
}

async fn is_taken(server: &Nats, machine: &str) -> bool {
    server
        .client
        .send_request(
            Subjects::name(machine),
            Request::new().timeout(Some(NAME_WAIT)),
        )
        .await
        .is_ok()
}

fn name_in_use(machine: &str) -> Error {
    Code::IdInUse.error(format!(
        "Another link already has the machine name \"{machine}\". Choose another --machine."
    ))
}

impl<'a> Bridge<'a> {
    async fn open(
        server: &'a Nats,
        env: &Environment,
        instance: &'a Instance,
        machine: &'a str,
        group: &'a str,
    ) -> Result<Self, Error> {
        let session = SessionInfo {
            name: Some(format!("@{machine}")),
            group: group.into(),
            cwd: String::new(),
            model: BRIDGE_MODEL.into(),
            status: Some("connected".into()),
            pid: std::process::id(),
            started_at: instance.0,
        };
        let gateway = AsyncClient::open_bridge(env, &session).await?;
        gateway.require_named_mailboxes("A link")?;
        let (subjects, (machines, stand_ins, in_step)) =
            (Subjects::new(group, machine), Default::default());
        let stamp = RefCell::new((uuid::Uuid::new_v4().to_string(), 0));
        Ok(Self {
            server,
            instance,
            machine,
            group,
            subjects,
            gateway,
            machines,
            stand_ins,
            in_step,
            stamp,
        })
    }

    async fn subscribe(&self) -> Result<[Subscriber; 2], Error> {
        Ok([
            self.server.subscribe(self.subjects.rosters()).await?,
            self.server
                .subscribe(self.subjects.incoming("live"))
                .await?,
        ])
    }

    /// Ends only with a fault.
    async fn serve(&self, [rosters, batches]: [Subscriber; 2]) -> Result<(), Error> {
        let (bounce, bounces) = mpsc::unbounded_channel();
        tokio::try_join!(
            self.keep_presence(rosters),
            self.carry_out(bounces),
            self.carry_in(batches, &bounce)
        )
        .map(drop)
    }
}
