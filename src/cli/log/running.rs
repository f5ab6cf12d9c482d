//! Questions for the broker, if one runs. Reading the history starts none.

use std::collections::HashSet;
use std::time::Duration;

use crate::cli::common::options::Context;
use crate::cli::runtime;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, Scope, SessionInfo};
use crate::error::{Code, Error};

/// The history is worth showing without the answer, so a broker that is stuck is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);

/// `None` if no broker can be reached.
pub fn ask<T>(
    context: &Context,
    question: impl AsyncFnOnce(&AsyncClient) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let ask = async {
        let session = SessionInfo {
            pid: std::process::id(),
            ..SessionInfo::default()
        };
        let destination = Destination::new(&context.env, None);
        let Ok(client) = AsyncClient::open_unlisted(&destination, &session).await else {
            return Ok(None);
        };
        let answer = question(&client).await;
        client.close().await;
        answer.map(Some)
    };
    runtime()?
        .block_on(async { tokio::time::timeout(PATIENCE, ask).await })
        .map_err(|_| Code::Timeout.error("The broker did not answer in time"))?
}

/// The ids of the asks whose senders are waiting, in any group.
pub fn awaited_asks(context: &Context) -> Result<HashSet<String>, Error> {
    let rows = ask(context, async |client| client.list(Scope::AllGroups).await)?;
    let waits = rows.into_iter().flatten().flat_map(|row| row.waits_for);
    Ok(waits.map(|wait| wait.message_id).collect())
}
