//! Turns the recordings among a message's attachments into its text.

use anyhow::{Context, Result};

use super::people::DEFAULT_SENDER;
use super::refusal::bad_request;
use crate::blocking;
use crate::config::DEFAULT_AGENT;
use crate::event::{Person, SessionId};
use crate::protocol::wire;
use crate::session::{Sessions, Target};
use crate::transcript::{self, Record};

/// How many records back a message's key is looked for.
const KEY_SEARCH: usize = 200;
const NO_MODEL: &str = "voice notes need a transcription model: under [system] in config.toml, set \
                        transcription_model to one that a provider lists, such as \"whisper-1\"";

/// The calls are the agent's, so they count against its budget and go only where its own may.
pub async fn transcribe(
    sessions: &Sessions,
    person: &Person,
    message: &mut wire::StreamMsg,
) -> Result<()> {
    let runner = sessions.runner();
    if message.attachments.iter().any(|file| format_of(file).is_some())
        && let Some(text) = stored_text(sessions, person, message).await
    {
        message.attachments.retain(|file| format_of(file).is_none());
        message.content = text;
    }
    for file in std::mem::take(&mut message.attachments) {
        let Some(format) = format_of(&file) else {
            message.attachments.push(file);
            continue;
        };
        let model = runner.config.current().system.transcription_model.clone();
        let model = model.filter(|model| !model.is_empty()).ok_or_else(|| bad_request(NO_MODEL))?;
        let agent = runner.agent(&agent_of(sessions, message).await?)?;
        let context = runner.call_context(&[agent], Some(person));
        let words = runner.router.transcribe(&context, &model, format, &file.data).await;
        let words = words.with_context(|| format!("cannot transcribe {}", file.name))?;
        let words = Some(words.trim()).filter(|it| !it.is_empty()).unwrap_or("(no speech)");
        message.content =
            format!("{}\n\n[Voice note] {words}", message.content).trim_start().into();
    }
    Ok(())
}

/// A message that had to wait for its turn is sent again under its key, and is not paid for twice.
async fn stored_text(
    sessions: &Sessions,
    person: &Person,
    message: &wire::StreamMsg,
) -> Option<String> {
    let key = message.key.clone().filter(|key| !key.is_empty())?;
    let agent = agent_of(sessions, message).await.ok()?;
    let sender = message.sender.as_deref().unwrap_or(DEFAULT_SENDER);
    let places = sessions.stored().await.ok()?.into_iter();
    let theirs = places.filter(|place| place.agent == agent && place.sender == sender);
    let (latest, person) = (theirs.max_by_key(|place| place.seq)?, person.clone());
    let find = move || {
        let records = transcript::last_records(&latest.path).ok()?.take(KEY_SEARCH);
        let mut said = records.map_while(Result::ok).filter_map(|record| match record {
            Record::Message(entry) | Record::Waiting(entry) => entry.said(),
            _ => None,
        });
        let found = said.find(|said| said.key.as_ref() == Some(&key) && said.person == person)?;
        Some(found.text.clone())
    };
    blocking::run(find).await
}

/// A message that names a conversation goes to that conversation's agent.
async fn agent_of(sessions: &Sessions, message: &wire::StreamMsg) -> Result<String> {
    let target = match (message.session, message.resume_file.as_deref().unwrap_or_default()) {
        (Some(id), _) => Target::Id(SessionId(id)),
        (None, "") if message.agent.is_empty() => return Ok(DEFAULT_AGENT.into()),
        (None, "") => return Ok(message.agent.clone()),
        (None, file) => Target::File(file.into()),
    };
    Ok(sessions.locate(target).await?.agent)
}

/// The extension and media type of a recording. Only its sender knows that a video's container
/// holds just sound.
fn format_of(file: &wire::Attachment) -> Option<(&'static str, &'static str)> {
    let is_sound = file.mime.starts_with("audio/");
    let kind = infer::get(&file.data)?;
    match kind.extension() {
        "ogg" | "opus" => Some(("ogg", "audio/ogg")),
        "webm" | "mkv" if is_sound => Some(("webm", "audio/webm")),
        "mp4" if is_sound => Some(("m4a", "audio/mp4")),
        // A signature can be as short as `ID3`, so it does not overrule text.
        extension if kind.matcher_type() == infer::MatcherType::Audio => {
            Some((extension, kind.mime_type())).filter(|_| is_sound || file.data.contains(&0))
        }
        _ => None,
    }
}
