//! One socket to the broker for many sessions, where the broker allows that.

use std::future::poll_fn;
use std::task::{Context, Waker};

use tokio::sync::Mutex;

use crate::error::Error;
use crate::os::transport::{Carrier, Channels, Stream};

/// Of the sessions that want a connection, the first finds the broker and the others wait for that.
#[derive(Default)]
pub struct SharedSocket(Mutex<Option<Broker>>);

/// What is known of the broker that was last reached.
enum Broker {
    Shares(Channels),
    /// It wants a socket for each session. This one is idle, and its end shows that the broker has gone.
    DoesNotShare(Stream),
}

impl SharedSocket {
    /// A new channel, or `None` if the session needs a socket of its own. `connect` is called only if the last broker has gone.
    pub async fn open<F>(&self, connect: impl Fn() -> F) -> Result<Option<Stream>, Error>
    where
        F: Future<Output = Result<Stream, Error>>,
    {
        let mut broker = self.0.lock().await;
        if let Some(Broker::Shares(channels)) = &mut *broker
            && let Some(channel) = channels.open()
        {
            return Ok(Some(channel));
        }
        if let Some(Broker::DoesNotShare(idle)) = &mut *broker
            && !has_ended(idle)
        {
            return Ok(None);
        }
        // It is made first, so that a broker that dies during the greeting does not speak for the next.
        let idle = connect().await?;
        let Some(mut carrier) = Carrier::for_client(connect().await?).await else {
            *broker = Some(Broker::DoesNotShare(idle));
            return Ok(None);
        };
        let channels = carrier.channels().clone();
        let channel = channels.open();
        *broker = Some(Broker::Shares(channels));
        tokio::spawn(async move { while poll_fn(|cx| carrier.poll_accept(cx)).await.is_some() {} });
        Ok(channel)
    }
}

impl Drop for SharedSocket {
    fn drop(&mut self) {
        if let Some(Broker::Shares(channels)) = self.0.get_mut() {
            channels.finish();
        }
    }
}

fn has_ended(idle: &mut Stream) -> bool {
    let cx = &mut Context::from_waker(Waker::noop());
    idle.poll_read(&mut Vec::with_capacity(1), cx).is_ready()
}
