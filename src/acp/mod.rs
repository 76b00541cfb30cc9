//! The Agent Client Protocol on standard input and output, for editors.
//!
//! It knows the daemon only by its protocol, so a conversation can go on in any other client.

mod attachment;
mod calls;
mod commands;
mod editor;
mod history;
mod prompt;
mod questions;
mod requests;
mod session;
mod settings;

use std::io;

use agent_client_protocol::v1::schema::{CancelNotification, ClientRequest};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, Lines, on_receive_notification, on_receive_request};
use anyhow::{Result, anyhow};
use futures_util::{SinkExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

use self::requests::Incoming;
pub use self::settings::Options;
use crate::protocol::link::Link;

/// Well over the 16 MiB that a prompt may have, which is refused without ending the connection.
const LONGEST_MESSAGE: usize = 64 << 20;

/// Serves one editor until it closes standard input.
pub async fn serve(link: &Link<'_>, options: &Options) -> Result<()> {
    let input =
        FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(LONGEST_MESSAGE));
    let output = FramedWrite::new(tokio::io::stdout(), LinesCodec::new());
    let transport =
        Lines::new(SinkExt::<String>::sink_map_err(output, to_io), input.map_err(to_io));

    // One queue for both kinds, so that a cancellation never overtakes its prompt.
    let (requests, incoming) = mpsc::unbounded_channel();
    let cancellations = requests.clone();
    let agent = Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder: Responder, _: ConnectionTo<Client>| {
                let _ = requests.send(Incoming::Request(Box::new(request), Box::new(responder)));
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _: ConnectionTo<Client>| {
                let _ = cancellations.send(Incoming::Cancel(cancel.session_id));
                Ok(())
            },
            on_receive_notification!(),
        );
    let served = agent.connect_with(transport, async |connection: ConnectionTo<Client>| {
        requests::serve(link, options, connection, incoming).await;
        Ok(())
    });
    served.await.map_err(|error| anyhow!("lost the connection to the editor: {error}"))
}

fn to_io(error: LinesCodecError) -> io::Error {
    match error {
        LinesCodecError::Io(error) => error,
        LinesCodecError::MaxLineLengthExceeded => {
            io::Error::other(format!("a message is over {} MiB", LONGEST_MESSAGE >> 20))
        }
    }
}
