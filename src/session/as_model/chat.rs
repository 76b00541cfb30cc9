//! A client's request as a message, the history before it, and digests by which to know both again.

use ring::digest::{Context, SHA256};

use crate::chat::{
    Block, Content, Fault, Media, MediaSource, Message, OutputFormat, Request, Role,
};

pub struct Chat {
    pub text: String,
    pub media: Vec<Media>,
    /// The app's system prompt. Apps put the time into it, so it is no part of the history.
    pub instructions: String,
    pub instructions_digest: u128,
    /// What the user and the assistant said before: text, and the user's media.
    pub history: Vec<Message>,
    /// Of the history and the message.
    pub asked: u128,
    /// Of the history and the message's last line.
    pub tail: u128,
    pub previous: Option<Exchange>,
}

/// The request before this one, as the history has it.
pub struct Exchange {
    pub asked: u128,
    pub tail: u128,
    pub text: String,
    /// Its essence.
    pub reply: String,
}

/// Open WebUI asks the chat's model for titles, tags, follow-ups, search terms, completions, an
/// emoji and a choice of its own tools. Each quotes the user, whom an agent would obey once more.
pub fn is_chore(request: &Request) -> bool {
    let starts = |message: &Message, words: &str| message.text().trim_start().starts_with(words);
    match request.messages.as_slice() {
        [system, _] if system.role == Role::System && starts(system, "Available Tools:") => true,
        [before @ .., only] if before.iter().all(|message| message.role == Role::System) => {
            (starts(only, "### Task:") && only.text().contains("<chat_history>"))
                || starts(only, "Your task is to reflect the speaker's likely facial expression")
        }
        _ => false,
    }
}

impl Chat {
    pub fn read(request: Request) -> Result<Self, Fault> {
        if request.output != OutputFormat::Text {
            return Err(Fault::invalid("an agent answers in text: ask it for no JSON format"));
        }
        let (system, said): (Vec<_>, Vec<_>) =
            request.messages.into_iter().partition(|message| message.role == Role::System);
        let instructions = Vec::from_iter(system.iter().map(Message::text)).join("\n\n");
        let mut said = said.into_iter().map(visible);
        let last = said.next_back().flatten().filter(|last| last.role == Role::User);
        let last = last.ok_or_else(|| {
            Fault::invalid(
                "an agent answers a user's message, which must come last and not be empty",
            )
        })?;
        let history: Vec<_> = said.flatten().collect();

        let (mut digest, mut previous) = (Context::new(&SHA256), None);
        for message in &history {
            if message.role == Role::User {
                let (tail, text) = (tail_of(&digest, message), message.text().trim().to_owned());
                add_prompt(&mut digest, message);
                let asked = finish(digest.clone());
                previous = Some(Exchange { asked, tail, text, reply: String::new() });
            } else {
                let reply = essence(&message.text());
                digest.update(reply.as_bytes());
                previous.iter_mut().for_each(|it: &mut Exchange| it.reply.push_str(&reply));
            }
        }
        let tail = tail_of(&digest, &last);
        add_prompt(&mut digest, &last);
        let mut of_instructions = Context::new(&SHA256);
        of_instructions.update(instructions.as_bytes());
        let text = Vec::from_iter(last.blocks.iter().filter_map(Block::as_text)).join("\n");
        let media = last.blocks.into_iter().filter_map(|block| match block.content {
            Content::Media(media) => Some(media),
            _ => None,
        });
        Ok(Self {
            text,
            media: media.collect(),
            instructions,
            instructions_digest: finish(of_instructions),
            history,
            asked: finish(digest),
            tail,
            previous,
        })
    }
}

/// What is left of a reply however an app trims it, or folds the reasoning into it.
pub fn essence(reply: &str) -> String {
    let mut text: String = reply.chars().filter(|c| !c.is_whitespace()).collect();
    for (open, close) in [("<think>", "</think>"), ("<detailstype=\"reasoning\"", "</details>")] {
        let (mut kept, mut rest) = (String::new(), text.as_str());
        while let Some((before, inside)) = rest.split_once(open)
            && let Some((_, after)) = inside.split_once(close)
        {
            kept.push_str(before);
            rest = after;
        }
        text = kept + rest;
    }
    text
}

/// Without reasoning, and without the calls and results of the client's own tools.
fn visible(Message { role, blocks, .. }: Message) -> Option<Message> {
    let is_shown = |content: &Content| match content {
        Content::Text(text) => !text.trim().is_empty(),
        Content::Media(_) => role == Role::User,
        _ => false,
    };
    let shown = blocks.into_iter().map(|block| block.content).filter(is_shown);
    Some(Message::new(role, shown.map(Block::from).collect())).filter(|it| !it.blocks.is_empty())
}

/// No text holds the byte that sets the parts apart.
fn add_prompt(digest: &mut Context, message: &Message) {
    digest.update(b"\xff");
    digest.update(message.text().trim().as_bytes());
    for block in &message.blocks {
        if let Content::Media(media) = &block.content {
            let (MediaSource::Base64(data) | MediaSource::Url(data)) = &media.source;
            digest.update(b"\xfe");
            digest.update(data.as_bytes());
        }
    }
    digest.update(b"\xff");
}

fn tail_of(history: &Context, message: &Message) -> u128 {
    let (mut digest, text) = (history.clone(), message.text());
    digest.update(b"\xff");
    digest.update(text.trim().lines().next_back().unwrap_or_default().trim().as_bytes());
    finish(digest)
}

fn finish(digest: Context) -> u128 {
    digest.finish().as_ref().first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes))
}
