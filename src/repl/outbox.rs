//! Results of scheduled jobs: those that waited while nobody was here, and new ones as they come.

use std::time::Duration;

use anyhow::Result;
use ratatui::text::{Line, Span};

use super::look;
use crate::protocol::client::Client;
use crate::protocol::link::Link;
use crate::protocol::{Request, Response, wire};
use crate::terminal::{clip, one_line, theme};

const RECONNECT: Duration = Duration::from_secs(1);

pub struct Outbox {
    sender: String,
    subscription: Option<Client>,
}

impl Outbox {
    pub fn new(sender: &str) -> Self {
        Self { sender: sender.to_owned(), subscription: None }
    }

    /// Waits for results, through any number of daemon restarts. Safe to cancel.
    pub async fn next(&mut self, link: &Link<'_>) -> Vec<wire::OutboxItem> {
        loop {
            match self.receive(link).await {
                Ok(Response::Outbox(outbox)) if !outbox.items.is_empty() => return outbox.items,
                Ok(_) => {}
                // This daemon has no outbox, and asking again will not change that.
                Err(error) if error.is::<wire::ErrorMsg>() => std::future::pending().await,
                Err(_) => {
                    self.subscription = None;
                    tokio::time::sleep(RECONNECT).await;
                }
            }
        }
    }

    async fn receive(&mut self, link: &Link<'_>) -> Result<Response> {
        if let Some(client) = &mut self.subscription {
            return client.receive().await;
        }
        let mut client = link.try_connect().await?;
        let drain = wire::DrainOutboxMsg {
            sender: self.sender.clone(),
            follow: true,
            unowned: true,
            files: false,
        };
        client.send(Request::DrainOutbox(drain)).await?;
        self.subscription.insert(client).receive().await
    }
}

/// Tells the daemon that the user has seen these.
pub async fn acknowledge(link: &Link<'_>, items: &[wire::OutboxItem]) -> Result<()> {
    let ids = items.iter().map(|item| item.id).collect();
    link.try_connect()
        .await?
        .request(Request::AckOutbox(wire::AckOutboxMsg { ids }))
        .await
        .map(drop)
}

pub fn lines(item: &wire::OutboxItem, columns: usize) -> Vec<Line<'static>> {
    let moment = item
        .timestamp
        .parse::<jiff::Timestamp>()
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    let time = moment.map(|time| time.strftime(" · %a %H:%M").to_string()).unwrap_or_default();
    let heading = Line::from(vec![
        Span::styled(format!("◷ Scheduled job {}", item.cron), theme::SELECTED),
        Span::styled(format!(" · {}{time}", one_line(&item.agent)), theme::FAINT),
    ]);
    let mut lines = vec![clip(&heading, columns)];
    lines.extend(look::answer(&item.content, columns));
    if !item.error.is_empty() {
        lines.extend(look::error(&item.error, columns));
    }
    lines.push(Line::default());
    lines
}
