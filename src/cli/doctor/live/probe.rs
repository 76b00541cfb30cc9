//! The small conversations that `doctor --live` has with a model, and what counts as a right answer.

use std::io::Cursor;

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use http::HeaderMap;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::catalogue::Abilities;
use crate::chat::{
    Block, Content, Effort, Media, MediaSource, Message, Reasoning, Reply, Request, Role, Tool,
    ToolResult,
};
use crate::llm::dialect::Format;
use crate::router::ledger::RequestId;
use crate::router::{CallContext, ClientCall, Payload, Route, Router};

/// Room for a model that cannot be kept from thinking.
const MAX_TOKENS: u32 = 4096;
const PING: &str = "Reply with one word: pong";
const PASSWORD: &str = "marmalade";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Text,
    Stream,
    Tools,
    Thinking,
    Image,
}

/// The calls were all accepted.
pub enum Verdict {
    Works,
    /// What was odd about the answer.
    Odd(&'static str),
}

pub struct Subject<'a> {
    pub router: &'a Router,
    pub model: &'a str,
    pub abilities: Abilities,
}

impl Probe {
    /// Also the agent that its calls are booked to.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Stream => "stream",
            Self::Tools => "tools",
            Self::Thinking => "thinking",
            Self::Image => "image",
        }
    }

    /// Whether the model should pass, as far as the catalogue knows.
    pub fn is_expected(self, abilities: Abilities) -> Option<bool> {
        match self {
            Self::Text | Self::Stream => Some(true),
            Self::Tools => abilities.tools,
            Self::Thinking => abilities.thinking,
            Self::Image => abilities.images,
        }
    }

    pub async fn run(self, subject: &Subject<'_>) -> Result<Verdict> {
        let unless = |is_right, odd| if is_right { Verdict::Works } else { Verdict::Odd(odd) };
        let says = |message: &Message, word| message.text().to_lowercase().contains(word);
        Ok(match self {
            Self::Text => {
                let text = self.ask_whole(subject).await?;
                unless(text.to_lowercase().contains("pong"), "did not say what it was told to")
            }
            Self::Stream => {
                let (answer, _) = self.ask(subject, subject.request(Message::user(PING))).await?;
                unless(says(&answer, "pong"), "did not say what it was told to")
            }
            Self::Tools => self.use_tools(subject).await?,
            Self::Thinking => {
                let puzzle = "How many primes lie between 90 and 140? Think, then give the number.";
                let mut request = subject.request(Message::user(puzzle));
                request.reasoning = Some(Reasoning::Effort(Effort::Medium));
                let (answer, reasoned) = self.ask(subject, request).await?;
                unless(
                    reasoned || answer.blocks.iter().any(Block::is_reasoning),
                    "showed no thinking",
                )
            }
            Self::Image => {
                let question = Block::text("What colour is this image? Reply with one word.");
                let message = Message::new(Role::User, vec![red_square()?, question]);
                let (answer, _) = self.ask(subject, subject.request(message)).await?;
                unless(says(&answer, "red"), "did not see that the image is red")
            }
        })
    }

    /// The second round is the test: it replays the first one's reasoning, ids and signatures.
    async fn use_tools(self, subject: &Subject<'_>) -> Result<Verdict> {
        let prompt = "Call read_note with the name \"first\", and do what the note says.";
        let mut request = subject.request(Message::user(prompt));
        request.reasoning =
            (subject.abilities.thinking == Some(true)).then_some(Reasoning::Effort(Effort::Low));
        request.tools = vec![Tool {
            name: "read_note".into(),
            description: "Reads a note by its name.".into(),
            parameters: crate::chat::Schema::from(json!({
                "type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"],
            })),
            ..Tool::default()
        }];
        let last_note = format!("Reply with one word: {PASSWORD}");
        for note in ["Call read_note with the name \"second\".", &last_note] {
            let (answer, _) = self.ask(subject, request.clone()).await?;
            let results = answer.tool_calls().map(|call| {
                let (call_id, content) = (call.id.clone(), vec![Block::text(note)]);
                Block::from(Content::ToolResult(ToolResult { call_id, content, is_error: false }))
            });
            let results = Message::new(Role::User, results.collect());
            if results.blocks.is_empty() {
                return Ok(Verdict::Odd("did not call the tool"));
            }
            request.messages.extend([answer, results]);
        }
        let (answer, _) = self.ask(subject, request).await?;
        let has_read = answer.text().to_lowercase().contains(PASSWORD);
        Ok(if has_read { Verdict::Works } else { Verdict::Odd("did not use the tool's result") })
    }

    /// As an agent asks. Also says whether reasoning was billed.
    async fn ask(self, subject: &Subject<'_>, request: Request) -> Result<(Message, bool)> {
        let mut answer = subject.router.chat(&CallContext::agent(self.name()), request).await?;
        let mut reply = Reply::default();
        while let Some(event) = answer.events.next().await {
            reply.push(event?);
        }
        let origin = Some(answer.model);
        Ok((
            Message { role: Role::Assistant, origin, blocks: reply.blocks },
            reply.usage.reasoning > 0,
        ))
    }

    /// As an app asks, without a stream.
    async fn ask_whole(self, Subject { router, model, .. }: &Subject<'_>) -> Result<String> {
        let call = ClientCall {
            id: RequestId::new(),
            caller: &router.ledger().agent(self.name()).await,
            context: &CallContext::agent(self.name()),
            route: Route::Chat(Format::Chat),
            headers: &HeaderMap::new(),
            closing: &CancellationToken::new(),
        };
        let messages = json!([{"role": "user", "content": PING}]);
        let body = json!({"model": model, "messages": messages, "max_tokens": MAX_TOKENS});
        let served = router.serve(&call, body.to_string().into()).await;
        let Payload::Whole(reply) = served.map_err(|failure| failure.fault)?.payload else {
            bail!("it answered with a stream");
        };
        let reply: Value = serde_json::from_slice(&reply)?;
        Ok(reply["choices"][0]["message"]["content"].to_string())
    }
}

impl Subject<'_> {
    fn request(&self, message: Message) -> Request {
        Request {
            model: self.model.to_owned(),
            messages: vec![message],
            max_tokens: Some(MAX_TOKENS),
            ..Request::default()
        }
    }
}

fn red_square() -> Result<Block> {
    let mut png = Cursor::new(Vec::new());
    let square = image::RgbImage::from_pixel(64, 64, image::Rgb([255, 0, 0]));
    square.write_to(&mut png, image::ImageFormat::Png)?;
    let source = MediaSource::Base64(BASE64_STANDARD.encode(png.into_inner()));
    Ok(Content::Media(Media { mime: "image/png".into(), source, name: None }).into())
}
