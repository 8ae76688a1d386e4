//! A WebSocket after its handshake. It holds the slot for as long as it lasts.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::{connection::Connection, function::Slot};

pub(super) async fn run(caller: OnUpgrade, connection: Connection, slot: Slot) {
    slot.lift_time_limit();
    let relay = async {
        let (mut pod, read_ahead) = connection.into_socket().await?;
        let mut caller = TokioIo::new(caller.await.ok()?);
        caller.write_all(&read_ahead).await.ok()?;
        copy_bidirectional(&mut caller, &mut pod).await.ok()
    };
    relay.await;
    drop(slot);
}
