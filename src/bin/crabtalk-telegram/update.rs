//! Telegram's updates, and which of them are meant for this bot.

use crabtalk::channel::{self, Chat, Content, File};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub id: i64,
    is_bot: bool,
    first_name: String,
    pub username: Option<String>,
}

#[derive(Deserialize)]
struct Update {
    message: Option<Message>,
    callback_query: Option<Press>,
}

#[derive(Deserialize)]
struct Press {
    from: User,
    message: Message,
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    from: Option<User>,
    chat: Value,
    message_thread_id: Option<i64>,
    is_topic_message: bool,
    forum_topic_created: Option<Value>,
    #[serde(alias = "caption")]
    text: String,
    reply_to_message: Option<Box<Message>>,
    media_group_id: Option<String>,
    photo: Vec<Media>,
    document: Option<Media>,
    audio: Option<Media>,
    voice: Option<Media>,
    video: Option<Media>,
    sticker: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Media {
    file_id: String,
    file_name: Option<String>,
    mime_type: Option<String>,
    file_size: Option<u64>,
    width: u32,
}

/// A private chat is `tg:<user>`, a group `tg:group<chat>`, and a topic in one adds `:<topic>`.
pub struct Address {
    chat: i64,
    topic: Option<i64>,
}

impl Address {
    pub fn of(chat: &Chat) -> Option<Self> {
        let mut numbers =
            chat.sender.strip_prefix("tg:")?.trim_start_matches("group").split(':').map(str::parse);
        Some(Self { chat: numbers.next()?.ok()?, topic: numbers.next().transpose().ok()? })
    }

    pub fn is_group(&self) -> bool {
        self.chat < 0
    }

    pub fn arguments(&self) -> Value {
        match self.topic {
            Some(topic) => json!({"chat_id": self.chat, "message_thread_id": topic}),
            None => json!({"chat_id": self.chat}),
        }
    }

    fn to_chat(&self) -> Chat {
        let group = if self.is_group() { "group" } else { "" };
        let topic = self.topic.map(|topic| format!(":{topic}")).unwrap_or_default();
        Chat { sender: format!("tg:{group}{}{topic}", self.chat), reply_token: None }
    }
}

/// An update of a kind that is not known here is skipped, so that it cannot block the rest.
pub fn translate(raw: Vec<Value>, me: &User) -> Vec<channel::Update> {
    let mut translated: Vec<channel::Update> = Vec::new();
    // An album arrives as one message for each picture, of which the first has the caption.
    let mut album = None;
    for update in raw.into_iter().flat_map(serde_json::from_value::<Update>) {
        let group = update.message.as_ref().and_then(|message| message.media_group_id.clone());
        if let (Some(message), Some(Content::Message(first))) =
            (&update.message, translated.last_mut().map(|last| &mut last.content))
            && group.is_some()
            && group == album
        {
            first.files.extend(message.files());
            continue;
        }
        let update = update.translate(me);
        album = group.filter(|_| update.is_some());
        translated.extend(update);
    }
    translated
}

impl Update {
    fn translate(self, me: &User) -> Option<channel::Update> {
        let (address, from, content) = match (&self.message, &self.callback_query) {
            (Some(message), _) => {
                (message.address()?, message.from.as_ref()?, Content::Message(message.read(me)?))
            }
            (_, Some(press)) => {
                (press.message.address()?, &press.from, Content::Press(press.data.clone()))
            }
            (None, None) => return None,
        };
        (!from.is_bot).then(|| channel::Update {
            chat: address.to_chat(),
            user: from.id.to_string(),
            content,
        })
    }
}

impl Message {
    fn address(&self) -> Option<Address> {
        let chat = self.chat["id"].as_i64()?;
        Some(Address {
            chat,
            topic: self.message_thread_id.filter(|_| self.is_topic_message && chat < 0),
        })
    }

    /// `None` for talk in a group that neither mentions the bot nor replies to it.
    fn read(&self, me: &User) -> Option<channel::Message> {
        // Every message in a topic counts as a reply to the one that opened it.
        let replied = self
            .reply_to_message
            .as_deref()
            .filter(|replied| replied.forum_topic_created.is_none());
        let to_me =
            replied.and_then(|replied| replied.from.as_ref()).is_some_and(|from| from.id == me.id);
        let unmentioned = me.username.as_deref().and_then(|name| without_mention(&self.text, name));
        let in_group = self.address()?.is_group();
        if in_group && !to_me && unmentioned.is_none() {
            return None;
        }
        let text = unmentioned.unwrap_or_else(|| self.text.clone());
        let others = replied.filter(|_| !to_me);
        Some(channel::Message {
            text: self.sticker["emoji"].as_str().map_or(text, str::to_owned),
            author: self.from.as_ref().filter(|_| in_group).map(|from| from.first_name.clone()),
            quote: others.map(|replied| replied.text.clone()).filter(|quote| !quote.is_empty()),
            files: self.files().chain(others.into_iter().flat_map(Self::files)).collect(),
        })
    }

    fn files(&self) -> impl Iterator<Item = File> {
        let kinds = [
            (self.photo.iter().max_by_key(|size| size.width), "photo.jpg"),
            (self.document.as_ref(), "file"),
            (self.audio.as_ref(), "audio"),
            (self.voice.as_ref(), "voice.ogg"),
            (self.video.as_ref(), "video.mp4"),
        ];
        kinds.into_iter().filter_map(|(media, name)| {
            media.map(|media| File {
                name: media.file_name.clone().unwrap_or_else(|| name.to_owned()),
                locator: media.file_id.clone(),
                key: None,
                mime: media.mime_type.clone(),
                size: media.file_size,
            })
        })
    }
}

/// `text` less its `@name`, if it has one: as a word of its own, or as in `/new@name`.
fn without_mention(text: &str, name: &str) -> Option<String> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices('@').find_map(|(at, _)| {
        let (before, rest) = text.split_at_checked(at)?;
        let (word, after) = rest.strip_prefix('@')?.split_at_checked(name.len())?;
        let is_command = before.starts_with('/') && !before.contains(char::is_whitespace);
        let whole = !after.starts_with(in_name) && (is_command || !before.ends_with(in_name));
        let after = if is_command { after } else { after.trim_start_matches([',', ':', ' ']) };
        (whole && word.eq_ignore_ascii_case(name))
            .then(|| format!("{before}{after}").trim().to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_is_a_mention() {
        let check = |text, expected: Option<&str>| {
            assert_eq!(without_mention(text, "crab_bot").as_deref(), expected)
        };
        check("@Crab_Bot, 你好", Some("你好"));
        check("你好@crab_bot", Some("你好"));
        check("/agent@crab_bot writer", Some("/agent writer"));
        check("@crab_bot2 hello", None);
        check("ann@crab_bot.example", None);
        check("@茶茶茶", None);
    }
}
