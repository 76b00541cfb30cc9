//! The loop on a scripted model and scripted tools, with the clock paused.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::*;
use crate::chat::{self, *};
use crate::config::Agent;
use crate::event::{CallReport, Ending, Event, Failure, Person, Report, Spent};
use crate::memory::Quotes;
use crate::transcript::{Catalog, Entry, Log, Prompt, SharedLog};

type Scripted = Result<(Vec<Block>, StopReason), Fault>;

/// The model, the tools and the memories. Each call takes ten seconds, and `read` only reads.
struct World {
    replies: Mutex<VecDeque<Scripted>>,
    requests: Mutex<Vec<Request>>,
    /// Each call's id, and the second that it started in.
    started: Mutex<Vec<(String, u64)>>,
    notices: Mutex<Vec<String>>,
    epoch: Instant,
}

impl Model for World {
    fn name(&self) -> &str {
        "m"
    }

    fn window(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { None })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Box<dyn Response>, Fault>> {
        self.requests.lock().push(request);
        let reply = self.replies.lock().pop_front().expect("a call that was not expected");
        Box::pin(async {
            let (blocks, stop) = reply?;
            let opened = blocks
                .into_iter()
                .enumerate()
                .map(|(index, block)| chat::Event::Open { index, block });
            Ok(Box::new(stream::iter(opened.chain([chat::Event::Stop(stop)]).map(Ok)).boxed()) as _)
        })
    }
}

impl Response for EventStream {
    fn model(&self) -> &str {
        "m"
    }

    fn events(&mut self) -> &mut EventStream {
        self
    }

    fn settle(self: Box<Self>) -> Spent {
        Spent { cost: Some(Microdollars(1)), ..Spent::default() }
    }
}

impl Tools for World {
    fn only_reads(&self, call: &ToolCall) -> bool {
        call.name != "write"
    }

    fn call<'a>(&'a self, call: &'a ToolCall) -> BoxFuture<'a, (ToolResult, CallReport)> {
        Box::pin(async {
            self.started.lock().push((call.id.clone(), self.epoch.elapsed().as_secs()));
            tokio::time::sleep(Duration::from_secs(10)).await;
            let source = MediaSource::Base64("AA".into());
            let output = match call.name.as_str() {
                "photo" => {
                    Content::Media(Media { mime: "image/png".into(), source, name: None }).into()
                }
                _ => Block::text("done"),
            };
            let result =
                ToolResult { call_id: call.id.clone(), content: vec![output], is_error: false };
            (result.clone(), CallReport::of(&call.name, &result))
        })
    }

    fn grant(&self, _: &[String]) {}

    fn review<'a>(&'a self, _: &'a str, _: Option<String>) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async { Vec::new() })
    }
}

impl Memories for World {
    fn quotes(&self, _: Vec<String>) -> BoxFuture<'_, Quotes> {
        Box::pin(async { Quotes::default() })
    }
}

fn says(text: &str, stop: StopReason) -> Scripted {
    Ok((vec![Block::text(text)], stop))
}

fn done() -> Scripted {
    says("done", StopReason::EndTurn)
}

/// The calls' ids are their places.
fn calls(names: &[&str], stop: StopReason) -> Scripted {
    let call = |(id, name): (usize, &&str)| {
        Content::ToolCall(ToolCall {
            id: id.to_string(),
            name: (*name).into(),
            arguments: String::new(),
        })
        .into()
    };
    Ok((names.iter().enumerate().map(call).collect(), stop))
}

fn fails(kind: FaultKind, retry_after: Option<u64>) -> Scripted {
    Err(Fault { retry_after: retry_after.map(Duration::from_secs), ..Fault::new(kind, "no") })
}

fn prompt(text: &str, steers: bool) -> Entry {
    let attendance = crate::event::Attendance::Returning;
    let prompt = Some(Box::new(Prompt { steers, attendance, ..Prompt::new(Person::owner("ada")) }));
    Entry { prompt, cwd: Some("/".into()), ..Entry::now(Message::user(text)) }
}

/// Runs one turn, after `before` has filled the log, and expects it to use every reply.
async fn run(
    before: impl FnOnce(&mut Log),
    replies: impl IntoIterator<Item = Scripted>,
) -> (Report, Arc<World>) {
    let dir = tempfile::tempdir().unwrap();
    let mut log =
        Log::open(Catalog::new(dir.path().into()).create("crab", "ada").unwrap()).unwrap();
    before(&mut log);
    log.admit(prompt("go", false), false).unwrap();
    let (requests, started, notices) = Default::default();
    let replies = Mutex::new(replies.into_iter().collect());
    let world = Arc::new(World { replies, requests, started, notices, epoch: Instant::now() });
    let (heard, (system, tools, memories)) = (world.clone(), Default::default());
    let turn = Turn {
        agent: Arc::new(Agent::default()),
        caller: Caller::new(world.clone()),
        tools: world.clone(),
        memories: world.clone(),
        log: SharedLog::new(log),
        events: Arc::new(move |event| {
            if let Event::Notice(notice) = event {
                heard.notices.lock().push(notice);
            }
        }),
        stop: Stop::default(),
        frame: Frame { model: "m".into(), system, tools, thinking: false, memories },
        budget: ContextBudget { limit: 2000, window: None, compacts: true },
    };
    let report = turn.run().await;
    assert!(world.replies.lock().is_empty(), "replies that were not used");
    (report, world)
}

fn last_request(world: &World) -> String {
    format!("{:?}", world.requests.lock().last().unwrap().messages)
}

fn long_history(log: &mut Log) {
    for _ in 0..4 {
        log.admit(prompt(&"old words ".repeat(400), false), false).unwrap();
        log.append(Entry::now(Message::assistant("noted"))).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_only_read_run_together_and_any_other_runs_alone_in_its_place() {
    let round = calls(&["read", "read", "write", "write", "read", "read"], StopReason::ToolCalls);
    let (report, world) = run(|_| {}, [round, done()]).await;
    let started = world.started.lock();
    assert_eq!(Vec::from_iter(started.iter().map(|(_, at)| *at)), [0, 0, 10, 20, 30, 30]);
    assert!(started.is_sorted());
    assert_eq!((&*report.text, report.spent.cost), ("done", Some(Microdollars(2))));
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_reply_that_was_cut_do_not_run_and_the_model_is_told_why() {
    let (_, world) = run(|_| {}, [calls(&["write"], StopReason::MaxTokens), done()]).await;
    assert!(world.started.lock().is_empty());
    assert!(last_request(&world).contains("not run: your reply reached its token limit"));
}

#[tokio::test(start_paused = true)]
async fn a_busy_provider_is_waited_for_as_it_asks_and_not_for_ever() {
    let busy = [fails(FaultKind::RateLimited, Some(8)), fails(FaultKind::Overloaded, None), done()];
    let (report, world) = run(|_| {}, busy).await;
    assert!(matches!(report.ending, Ending::Answered));
    let expected =
        ["rate limited; trying again in 8 s", "the provider is overloaded; trying again in 8 s"];
    assert_eq!(
        (world.notices.lock().clone(), world.epoch.elapsed().as_secs()),
        (expected.map(String::from).into(), 16)
    );

    let (report, world) = run(|_| {}, (0..8).map(|_| fails(FaultKind::Overloaded, None))).await;
    assert!(matches!(report.ending, Ending::Failed(Failure::Model(_))));
    assert!(world.epoch.elapsed() <= Duration::from_secs(120));
    let (_, world) = run(|_| {}, [fails(FaultKind::RateLimited, Some(3600))]).await;
    assert_eq!(world.epoch.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_is_cut_or_refused_is_asked_for_again() {
    let (cut, refused) =
        (says("They spo", StopReason::MaxTokens), says("I cannot", StopReason::Refusal));
    let (_, world) =
        run(long_history, [cut, refused, says("The gist.", StopReason::EndTurn), done()]).await;
    let sent = last_request(&world);
    assert!(
        sent.contains("The gist.") && !sent.contains("old words") && !sent.contains("They spo")
    );
}

#[tokio::test(start_paused = true)]
async fn without_a_whole_summary_the_history_stays() {
    let cut = (0..3).map(|_| says("They spo", StopReason::MaxTokens));
    let (_, world) = run(long_history, cut.chain([done()])).await;
    assert!(last_request(&world).contains("old words"));
    assert!(world.notices.lock()[0].starts_with("could not compact"));
}

#[tokio::test(start_paused = true)]
async fn a_tools_image_that_the_model_refuses_is_named_and_the_turn_goes_on() {
    let replies =
        [calls(&["photo"], StopReason::ToolCalls), fails(FaultKind::Invalid, None), done(), done()];
    let (report, world) = run(|_| {}, replies).await;
    assert!(matches!(report.ending, Ending::Answered));
    assert!(last_request(&world).contains("image/png could not be shown"));
}

#[tokio::test(start_paused = true)]
async fn steering_is_taken_in_order_and_other_prompts_are_left_waiting() {
    let wait = |log: &mut Log| {
        let prompts = [prompt("left", true), prompt("unrelated", false), prompt("right", true)];
        prompts.into_iter().for_each(|prompt| log.enqueue(prompt).unwrap());
    };
    let (_, world) = run(wait, [done()]).await;
    let request = world.requests.lock().pop().unwrap();
    let last_words =
        request.messages.iter().skip(1).map(|it| it.text().rsplit('\n').next().unwrap().to_owned());
    assert_eq!(Vec::from_iter(last_words), ["go", "left", "right"]);
}
