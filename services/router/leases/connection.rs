//! The connection to the executor during one session.

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::contract::{Client, FromRouter, Session};

pub(crate) struct ExecutorConnection {
    pub client: Client,
    pub session: Session,
    /// Messages for the control stream.
    pub control: mpsc::Sender<FromRouter>,
    /// Cancelling it ends the session, and the router reconnects.
    pub closed: CancellationToken,
}

impl ExecutorConnection {
    /// Ends the session if the queue is full, since the executor's view would be wrong after a lost message.
    pub fn send(&self, message: FromRouter) {
        if self.control.try_send(message).is_err() {
            self.closed.cancel();
        }
    }
}
