//! Turns the events of a model in this process into what an agent or a client reads.

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::chat::{Event, EventStream, Fault, Reply};
use crate::llm::dialect::{Encoder, Milestone};
use crate::router::backend::timing::StreamTiming;
use crate::router::ledger::Progress;
use crate::router::output::{Chunk, EventBatch, OutputBody, Piece, Pieces};

pub fn batches(events: EventStream) -> Pieces<EventBatch> {
    let mut progress = Progress::default();
    let to_piece = move |item: Result<Event, Fault>| {
        let end = match &item {
            Ok(event) => count(event, &mut progress).then_some(Ok(())),
            Err(fault) => Some(Err(fault.clone())),
        };
        Piece { data: vec![item], progress: progress.clone(), end }
    };
    events.map(to_piece).boxed()
}

pub async fn whole(mut events: EventStream, mut encoder: Encoder) -> Result<OutputBody, Fault> {
    let mut reply = Reply::default();
    while let Some(event) = events.next().await {
        let event = event?;
        if matches!(event, Event::Open { .. }) {
            encoder.mark(Milestone::Output);
        }
        reply.push(event);
    }
    let progress = Progress { usage: reply.usage, ..Progress::default() };
    Ok(OutputBody::Whole(encoder.whole(&reply), progress.into()))
}

pub fn encoded(events: EventStream, encoder: Encoder, timing: StreamTiming) -> Pieces<Chunk> {
    let start = (events, encoder, timing, Progress::default());
    let pieces = stream::unfold(Some(start), |state| async {
        let (mut events, mut encoder, timing, mut progress) = state?;
        let (mut out, mut end) = (Vec::new(), None);
        while end.is_none() && out.is_empty() {
            let next = async { events.next().await.transpose() };
            match timeout(timing.keep_alive, timing.unless_closing(next)).await {
                Err(_) => out.extend(timing.ping()),
                Ok(Ok(Some(event))) => {
                    end = count(&event, &mut progress).then_some(Ok(()));
                    encoder.push(event, &mut out);
                }
                Ok(last) => end = Some(last.map(drop)),
            }
        }
        match &end {
            Some(Ok(())) => encoder.finish(&mut out),
            Some(Err(fault)) => encoder.fail(fault, &mut out),
            None => {}
        }
        let rest = end.is_none().then(|| (events, encoder, timing, progress.clone()));
        Some((Piece { data: Ok(out.into()), progress, end }, rest))
    });
    pieces.boxed()
}

/// Adds an event to `progress`, and says whether it is the reply's last.
fn count(event: &Event, progress: &mut Progress) -> bool {
    match event {
        Event::Delta { text, .. } => {
            progress.has_output = true;
            progress.output_bytes += text.len() as u64;
        }
        Event::Usage(usage) => progress.usage = *usage,
        _ => {}
    }
    matches!(event, Event::Stop(_))
}
