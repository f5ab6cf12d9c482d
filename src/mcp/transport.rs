//! Stdio that acks mail only once the result that holds it has been written.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmcp::RoleServer;
use rmcp::model::{ClientNotification, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};
use tokio::sync::oneshot;

use crate::driver::async_client::Batch;
use crate::wire::MAX_REQUEST_BYTES;

/// The mail in each result that is on its way out. A batch that is dropped leaves its mail unread.
#[derive(Clone, Default)]
pub struct UnackedBatches(Arc<Mutex<HashMap<RequestId, Batch>>>);

impl UnackedBatches {
    pub fn insert(&self, request: RequestId, batch: Batch) {
        self.lock().insert(request, batch);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<RequestId, Batch>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, Stdin, Stdout>,
    unacked: UnackedBatches,
    /// Dropped when stdin ends.
    is_open: Option<oneshot::Sender<()>>,
}

impl Stdio {
    /// The transport, and a future that is ready when stdin has ended.
    pub fn new(unacked: UnackedBatches) -> (Self, impl Future) {
        let (stdin, stdout) = rmcp::transport::stdio();
        let (is_open, closed) = oneshot::channel();
        // A request that is dropped gets no answer, so one that is too large must still be read.
        let inner =
            AsyncRwTransport::new_server(stdin, stdout).with_max_line_length(4 * MAX_REQUEST_BYTES);
        let transport = Self {
            inner,
            unacked,
            is_open: Some(is_open),
        };
        (transport, closed)
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let batch = match &item {
            JsonRpcMessage::Response(response) => self.unacked.lock().remove(&response.id),
            _ => None,
        };
        let sending = self.inner.send(item);
        async move {
            sending.await?;
            if let Some(batch) = batch {
                batch.ack();
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let item = self.inner.receive().await;
        match &item {
            Some(JsonRpcMessage::Notification(it)) => {
                if let ClientNotification::CancelledNotification(cancelled) = &it.notification
                    && let Some(request) = &cancelled.params.request_id
                {
                    self.unacked.lock().remove(request);
                }
            }
            Some(_) => {}
            None => self.is_open = None,
        }
        item
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}
