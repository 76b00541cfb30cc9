//! The lines after the first: messages, and the marks that say what became of them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::line::Line;
use super::{Entry, OpenTurn};
use crate::chat::{Microdollars, Usage};
use crate::event::{Ending, Failure, PromptId, Spent};

#[derive(Clone, Debug)]
pub enum Record {
    Message(Entry),
    /// A prompt that waits. It is stored again as a message when the model is shown it.
    Waiting(Entry),
    Dropped(Vec<PromptId>),
    /// This model refused the media of the `last` messages.
    Refused {
        model: String,
        last: usize,
    },
    /// The open turn goes on, after this many crashes.
    Resumed(u32),
    Ended(Ending, Spent),
    Compact(Compaction),
    /// The open turn has a snapshot of this folder.
    Snapshot(PathBuf),
    /// The open turn has spent this many microdollars of its budget.
    Spent(u64),
    /// The last turn is taken back; or with `false`, the last that was taken back counts again.
    Undone(bool),
}

/// From here on the context is this summary, the `keep` messages before the mark, and what follows.
/// It repeats what is unfinished, so that nothing earlier need be read.
#[derive(Clone, Debug)]
pub struct Compaction {
    pub summary: String,
    pub keep: usize,
    pub turn: Option<Box<OpenTurn>>,
    pub waiting: Vec<Entry>,
}

/// A line that is no message. Its first key says which kind it is.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Mark {
    Ended {
        ended: StoredEnding,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        used: Option<StoredSpent>,
    },
    Compact {
        compact: String,
        #[serde(default)]
        keep: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        turn: Option<Box<OpenTurn>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        queue: Vec<Line>,
    },
    Dropped {
        dropped: Vec<PromptId>,
    },
    Refused {
        refused: String,
        last: usize,
    },
    Resumed {
        resumed: u32,
    },
    Snapshot {
        snapshot: PathBuf,
    },
    Spent {
        spent: u64,
    },
    Undone {
        undone: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredEnding {
    Answered,
    Cancelled,
    Paused,
    Failed,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredSpent {
    provider: String,
    model: String,
    /// Input, cache reads, cache writes, output and reasoning.
    tokens: [u64; 5],
    #[serde(skip_serializing_if = "Option::is_none")]
    microdollars: Option<u64>,
}

impl StoredSpent {
    /// Nothing for a turn that reached no model.
    fn of(Spent { provider, model, usage, cost }: &Spent) -> Option<Self> {
        (!model.is_empty()).then(|| Self {
            provider: provider.clone(),
            model: model.clone(),
            tokens: [
                usage.input,
                usage.cache_read,
                usage.cache_write,
                usage.output,
                usage.reasoning,
            ],
            microdollars: cost.map(|cost| cost.0),
        })
    }
}

impl From<StoredSpent> for Spent {
    fn from(StoredSpent { provider, model, tokens, microdollars }: StoredSpent) -> Self {
        let [input, cache_read, cache_write, output, reasoning] = tokens;
        let usage = Usage { input, cache_read, cache_write, output, reasoning };
        Self { provider, model, usage, cost: microdollars.map(Microdollars) }
    }
}

impl Record {
    pub fn into_message(self) -> Option<Entry> {
        if let Self::Message(entry) = self { Some(entry) } else { None }
    }

    /// Reads a line, or the last whole record of a line that begins with a torn one.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let read = |start: usize| Self::parse_whole(line.get(start..)?);
        let glued = |opening: &'static str| {
            memchr::memmem::find_iter(line, opening).filter(|&start| start > 0)
        };
        read(0).or_else(|| glued("{\"role\":").chain(glued("{\"compact\":")).find_map(read))
    }

    fn parse_whole(bytes: &[u8]) -> Option<Self> {
        let line = serde_json::from_slice::<Line>(bytes).ok()?;
        let kind = if line.is_waiting() { Self::Waiting } else { Self::Message };
        line.into_entry()
            .map(kind)
            .or_else(|| serde_json::from_slice::<Mark>(bytes).ok().map(Into::into))
    }

    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        fn line(out: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
            serde_json::to_writer(&mut *out, value).map(|()| out.push(b'\n'))
        }
        let mark = match self {
            Self::Message(entry) => return line(out, &Line::from_entry(entry)),
            Self::Waiting(entry) => return line(out, &Line::from_waiting(entry)),
            Self::Dropped(ids) => Mark::Dropped { dropped: ids.clone() },
            Self::Refused { model, last } => Mark::Refused { refused: model.clone(), last: *last },
            Self::Resumed(crashes) => Mark::Resumed { resumed: *crashes },
            Self::Snapshot(folder) => Mark::Snapshot { snapshot: folder.clone() },
            Self::Spent(spent) => Mark::Spent { spent: *spent },
            Self::Undone(undone) => Mark::Undone { undone: *undone },
            Self::Ended(ending, spent) => {
                let (ended, error) = match ending {
                    Ending::Answered => (StoredEnding::Answered, None),
                    Ending::Cancelled => (StoredEnding::Cancelled, None),
                    Ending::Paused => (StoredEnding::Paused, None),
                    Ending::Failed(_) => (StoredEnding::Failed, ending.error()),
                };
                Mark::Ended { ended, error, used: StoredSpent::of(spent) }
            }
            Self::Compact(Compaction { summary, keep, turn, waiting }) => Mark::Compact {
                compact: summary.clone(),
                keep: *keep,
                turn: turn.clone(),
                queue: waiting.iter().map(Line::from_waiting).collect(),
            },
        };
        line(out, &mark)
    }
}

impl From<Mark> for Record {
    fn from(mark: Mark) -> Self {
        match mark {
            Mark::Ended { ended, error, used } => {
                let ending = match ended {
                    StoredEnding::Answered => Ending::Answered,
                    StoredEnding::Cancelled => Ending::Cancelled,
                    StoredEnding::Paused => Ending::Paused,
                    StoredEnding::Failed => Failure::Other(error.unwrap_or_default()).into(),
                };
                Self::Ended(ending, used.unwrap_or_default().into())
            }
            Mark::Compact { compact, keep, turn, queue } => Self::Compact(Compaction {
                summary: compact,
                keep,
                turn,
                waiting: queue.into_iter().filter_map(Line::into_entry).collect(),
            }),
            Mark::Dropped { dropped } => Self::Dropped(dropped),
            Mark::Refused { refused, last } => Self::Refused { model: refused, last },
            Mark::Resumed { resumed } => Self::Resumed(resumed),
            Mark::Snapshot { snapshot } => Self::Snapshot(snapshot),
            Mark::Spent { spent } => Self::Spent(spent),
            Mark::Undone { undone } => Self::Undone(undone),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::{Block, Content, Media, MediaSource, Message, Opaque, Role, ToolCall};

    fn stored(message: Message) -> (Entry, Vec<u8>) {
        let (entry, mut line) = (Entry { at: None, ..Entry::now(message) }, Vec::new());
        Record::Message(entry.clone()).write(&mut line).unwrap();
        (entry, line)
    }

    fn parse(line: &[u8]) -> Option<Entry> {
        Record::parse(line)?.into_message()
    }

    #[test]
    fn a_plain_message_is_stored_in_the_plain_keys() {
        assert_eq!(stored(Message::user("hi")).1, b"{\"role\":\"user\",\"content\":\"hi\"}\n");
    }

    #[test]
    fn any_run_of_blocks_reads_back_in_order_with_its_signatures() {
        let kinds = [
            Content::Text("a\n".into()),
            Content::Thinking(String::new()),
            Content::RedactedThinking("x".into()),
            Content::ToolCall(ToolCall {
                id: "1".into(),
                name: "bash".into(),
                arguments: "{".into(),
            }),
            Content::Media(Media {
                mime: "image/png".into(),
                source: MediaSource::Base64("AA".into()),
                name: None,
            }),
            Content::Opaque(Opaque {
                format: "f".into(),
                value: serde_json::json!({"role": "user"}),
            }),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let blocks = (0..random.usize(..5)).map(|_| Block {
                signature: (random.u8(..4) == 0).then(|| "sig".into()),
                ..random.choice(&kinds).unwrap().clone().into()
            });
            let (record, line) = stored(Message::new(Role::Assistant, blocks.collect()));
            assert_eq!(parse(&line), Some(record));
        }
    }

    #[test]
    fn a_record_glued_to_a_line_torn_anywhere_is_recovered() {
        let (torn, (record, line)) =
            (stored(Message::user("{\"role\": 茶")).1, stored(Message::assistant("kept")));
        for cut in 0..torn.len() {
            assert_eq!(parse(&[&torn[..cut], &line].concat()).as_ref(), Some(&record));
        }
    }
}
