//! Starts and stops `intercom link`: the connection to NATS, the machine's name, and a bridge for each group.

mod group;
mod sessions;

use std::pin::pin;

use async_nats::Subscriber;
use futures_util::StreamExt as _;
use futures_util::future::{join_all, try_join_all};
use uuid::Uuid;

use self::group::GroupDriver;
use super::Config;
use super::format::Instance;
use super::names::{Subjects, name_in_use};
use super::nats::{Access, Nats, StreamOptions};
use crate::error::Error;
use crate::os::clock;
use crate::os::environment::Environment;

/// Runs until `stop` is ready. `on_linked` gets the server's address once all groups are joined.
pub async fn run(
    env: &Environment,
    access: &Access,
    stream: &StreamOptions,
    machine: &str,
    groups: &[String],
    on_linked: impl FnOnce(&str),
    stop: impl Future,
) -> Result<(), Error> {
    // With a broker of the first release, each remote session takes a descriptor.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    // A broker that is started from here must not inherit a secret.
    let env: Environment = env
        .iter()
        .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"NATS_"))
        .collect();
    let instance = Instance {
        started_at: clock::now().unix,
        id: Uuid::new_v4().to_string(),
    };
    let mut stop = pin!(stop);

    let (nats, inquiries) = tokio::select! {
        claimed = claim_name(access, stream, machine) => claimed?,
        _ = &mut stop => return Ok(()),
    };
    let mut until_stopped = pin!(defend_name(&nats, inquiries, stop));

    let opening = groups.iter().map(|group| {
        let config = Config {
            machine: machine.into(),
            group: group.clone(),
            instance: instance.clone(),
            server_address: nats.address().into(),
        };
        GroupDriver::open(&nats, &env, config)
    });
    let mut drivers = tokio::select! {
        drivers = try_join_all(opening) => drivers?,
        () = &mut until_stopped => return Ok(()),
    };
    let outcome = tokio::select! {
        failure = serve(&nats, &mut drivers, on_linked) => failure,
        () = until_stopped => Ok(()),
    };
    for driver in &mut drivers {
        driver.say_goodbye().await;
    }
    nats.flush().await;
    outcome
}

/// Connects. The subscription brings the inquiries of later processes that want the same name.
async fn claim_name(
    access: &Access,
    stream: &StreamOptions,
    machine: &str,
) -> Result<(Nats, Subscriber), Error> {
    let nats = Nats::connect(access, stream, machine).await?;
    if nats.is_answered(Subjects::name(machine)).await {
        return Err(name_in_use(machine));
    }
    let inquiries = nats.subscribe(Subjects::name(machine)).await?;
    Ok((nats, inquiries))
}

/// Tells each inquirer that the name is taken, until `stop` is ready.
async fn defend_name(nats: &Nats, inquiries: Subscriber, stop: impl Future) {
    let mut inquiries = pin!(inquiries.take_until(stop));
    while let Some(inquiry) = inquiries.next().await {
        if let Some(subject) = inquiry.reply {
            nats.publish(subject.into_string(), Vec::new()).await;
        }
    }
}

/// Ends only with an error.
async fn serve(
    nats: &Nats,
    drivers: &mut [GroupDriver<'_>],
    on_linked: impl FnOnce(&str),
) -> Result<(), Error> {
    nats.configure_stream().await;
    let subscriptions = try_join_all(drivers.iter().map(GroupDriver::subscribe)).await?;
    // The server answers in order, so the subscriptions are in force after this.
    let subscribed = nats.is_answered(Subjects::NOBODY.into());
    let searched = join_all(drivers.iter().map(GroupDriver::search_stream));
    tokio::join!(subscribed, searched);
    on_linked(nats.address());
    let serving = drivers
        .iter_mut()
        .zip(subscriptions)
        .map(|(driver, subscriptions)| driver.serve(subscriptions));
    try_join_all(serving).await?;
    Ok(())
}
